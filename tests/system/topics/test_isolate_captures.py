"""Isolates that publish to a capturing queue, and that work for one."""

import pytest

from faulty_disk import FaultyDisk
from native_case import WithProbe, packed
from queue_case import QueueCase

PUBLISH, DEFAULT = 2, -2
COUNT = 200  # their bytes fill the mailbox three times

PUBLISHER = f"""
    local iso = require "isoport"
    local sent = 0
    iso.register("publisher", iso.port(function(m)
      if m == "count" then return sent end
      for n = 1, {COUNT} do iso.publish("c." .. n, ("x"):rep(1000), {{retain = true}}); sent = n end
    end))
"""


class Captures(WithProbe, QueueCase):
    limits = {"mailbox_size": "64KiB", "message_size": "32KiB"}

    def setUp(self):
        super().setUp()
        self.disk = FaultyDisk(self)
        self.create(capture=["c.*"])
        self.boss = self.connect()
        self.boss.open("boss")

    def start(self, name, **params):
        handle = self.client.request("spawn", name=name, **params)
        self.wait_for_name(name)
        return handle

    def start_publisher(self):
        return self.start("publisher", path=str(self.folder / "publisher.lua"), source=PUBLISHER)

    def start_probe(self):
        return self.start("probe", path=str(self.module), message=["serve", "probe"])

    def publish_until_waiting(self):
        """The disk must be stalled. Returns the id of the call that has the publisher publish."""
        call = self.client.start_call("publisher", "go")
        self.wait_for_state("waiting", "publisher")
        self.disk.wait_for_sync()
        return call

    def test_a_script_is_halted_while_the_disk_is_far_behind(self):
        self.start_publisher()
        with self.disk.stalled():
            call = self.publish_until_waiting()
            count = self.client.start_call("publisher", "count")
            [stack] = self.client.request("inspect", name="publisher")["stacks"]
            self.assertEqual(stack["state"], "waiting for room")
            self.assertIn("publisher.lua:6", " ".join(stack["frames"]))
            self.assertIn("publisher.lua:6", self.cli_output("inspect", "publisher"))
        self.client.value(call)
        self.assertEqual(self.client.value(count), COUNT)
        worker = self.worker()
        for number in range(1, COUNT + 1):
            job = worker.receive()
            self.assertEqual(job.info["name"], f"c.{number}")
            worker.reply(job, None)

    def test_a_failed_commit_raises_in_the_script_that_waits_for_it(self):
        self.start_publisher()
        with self.disk.failing_syncs():
            with self.disk.stalled():
                call = self.publish_until_waiting()
            with self.refused("failed", "iso.publish: ", 'the queue "work"'):
                self.client.value(call)
        self.assertIn(self.client.call("publisher", "count"), range(1, COUNT))

    @pytest.mark.asan
    def test_a_kill_ends_the_script_at_once_and_its_publishes_are_stored(self):
        handle = self.start_publisher()
        with self.disk.stalled():
            call = self.publish_until_waiting()
            self.client.request("kill", isolate=handle["control_port"], priority="immediate",
                                capability=handle["terminate_capability"])
            self.assertEqual(self.client.result(call).code, "closed")
            self.wait_until(lambda: not self.rows("isolates"), "the publisher to go")
        self.client.post("c.last", None, publish=True)
        published = int(self.lua_lines('print(require("isoport").clear_retained("c.*"))')[0])
        self.assertIn(published, range(2, COUNT))
        self.assertEqual(self.counts(), (published + 1, 0, 0))

    def flood_from_probe(self):
        """Of these publishes the first seven are accepted at once, and the rest are set aside."""
        publishes = [["post_with", f"c.{n}", packed("x" * 10_000), PUBLISH, DEFAULT, 0] for n in range(3)]
        for _ in range(3):
            self.boss.call("probe", ["all", *publishes])
        self.wait_for_state("waiting", "probe")
        self.disk.wait_for_sync()

    def test_a_modules_publishes_are_set_aside_while_the_disk_is_far_behind(self):
        self.start_probe()
        with self.disk.stalled():
            self.flood_from_probe()
            call = self.boss.start_call("probe", ["lookup", "boss"])
            self.assertEqual(self.boss.request("inspect", name="probe")["queued"], 1)
        self.boss.value(call)
        self.assertEqual(self.counts(), (9, 0, 0))

    def test_a_module_hears_of_a_failed_commit_that_it_waits_for(self):
        self.start_probe()
        self.boss.call("probe", ["on_refused"])
        with self.disk.failing_syncs():
            with self.disk.stalled():
                self.flood_from_probe()
            for name in "c.1", "c.2":
                self.assertIn('the queue "work"', self.expect("refused", name=name, status="failed")["error"])

    def test_a_script_that_works_for_the_queue_gets_both_names(self):
        self.start("worker", path=str(self.folder / "worker.lua"), source="""
            local iso = require "isoport"
            local function report()
              iso.sleep(0)
              iso.send("boss", {iso.addressed(), select(2, iso.job())})
            end
            local port = iso.port()
            iso.register("work", port, "pool"); iso.register("worker", iso.port())
            for _ = 1, 2 do local _, reply = port:receive(); report(); reply() end
            port:listen(report)
        """)
        for _ in ("receive", "a handler"):
            self.client.post("c.a", None, publish=True)
            self.assertEqual(self.next_message(), ["c.a", 1, "work"])
            self.enqueue(None)
            self.assertEqual(self.next_message(), ["work", 1])

    def test_a_module_that_works_for_the_queue_gets_both_names(self):
        self.start_probe()
        self.boss.call("probe", ["work", "work"])
        self.client.post("c.a", ["all"], publish=True)
        self.expect("job", name="c.a", queue="work", attempt=1)
        self.enqueue(["all"])
        self.expect("job", name="work", queue="work", attempt=1)
