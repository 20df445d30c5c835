"""A queue's setting `capture`: the jobs that publishes become, and the setting itself."""

import json

import pytest

from configured_queue_case import ConfiguredQueueCase
from queue_case import QueueCase, list_jobs
from trace_case import TraceTest


class CaptureTest(QueueCase):
    def publish(self, name, message, **options):
        self.client.post(name, message, publish=True, **options)

    def take(self, count, queue="work"):
        """Completes that many jobs, and returns their names and messages."""
        worker, taken = self.worker(queue), []
        for _ in range(count):
            job = worker.receive()
            taken.append((job.info["name"], job.message))
            worker.reply(job, None)
        self.wait_for_counts(0, 0, 0, name=queue)
        worker.request("unregister", name=queue)
        return taken

    def captures(self):
        return {row["name"]: row["capture"] for row in self.client.rows("queues")}


class Jobs(CaptureTest):
    @pytest.mark.asan
    def test_each_matching_publish_is_one_job_in_each_queue(self):
        self.create(capture=["site.*", "*.temperature", "door"])
        self.create("doors", capture=["door"])
        subscriber = self.connect()
        subscriber.request("register", name="door", port=subscriber.open(), kind="topic")
        self.publish("site.hall.temperature", 1)
        self.publish("elsewhere", 2)
        self.client.post("door", 3)
        self.client.post("site.cellar", 4, optional=True)
        self.client.post("site.attic", 5, retain=True)
        with self.refused("not_found", "publish"):
            self.client.post("site.roof", 6)
        self.assertEqual(subscriber.receive().message, 3)
        self.assertEqual(self.take(4),
                         [("site.hall.temperature", 1), ("door", 3), ("site.cellar", 4), ("site.attic", 5)])
        self.assertEqual(self.take(1, "doors"), [("door", 3)])

    def test_only_a_captured_job_names_its_queue_and_both_names_may_be_the_longest(self):
        queue, name = "q" * 255, "n" * 255
        self.create(queue, capture=["*"], timeout_ms=60_000)
        worker = self.worker(queue, concurrency=100)
        for number in range(20):
            self.publish(name, number)
        self.client.post(queue, "posted")
        common = {"attempt": 1, "posted": True, "timed": True}
        self.assertEqual([worker.receive().info for _ in range(21)],
                         [*({"job": id, "name": name, "queue": queue, **common} for id in range(1, 21)),
                          {"job": 21, "name": queue, **common}])

    def test_a_job_keeps_its_name_through_retries_failure_and_crashes(self):
        self.create(capture=["site.*"], attempts=2, backoff_ms=1)
        self.publish("site.hall", "warm")
        self.restart()
        worker = self.worker()
        for attempt in 1, 2:
            job = worker.receive()
            self.assertEqual((job.info["name"], job.info["attempt"]), ("site.hall", attempt))
            self.fail_attempt(worker, job)
        self.assertEqual(self.job(1, "state", "name", "message", wait=True), ("failed", "site.hall", "warm"))
        self.restart()
        [row] = list_jobs(self.client)
        self.assertEqual((row["name"], row["bytes"]), ("site.hall", 5))
        self.assertEqual(self.rows("queues")[0]["bytes"], 5 + len("site.hall") + 32)
        self.assertRegex(self.cli_output("jobs", "work"), r"key +name +error\n.* site\.hall +no luck\n")
        self.client.request("job_retry", id=1)
        self.publish("site.attic", "cold")
        self.publish("site.roof", "cancelled")
        self.client.request("job_cancel", id=3)
        self.assertEqual(self.job(3, "state", "name"), ("cancelled", "site.roof"))
        self.assertEqual(self.take(2), [("site.hall", "warm"), ("site.attic", "cold")])
        self.assertEqual(self.rows("queues")[0]["bytes"], 0)

    @pytest.mark.tsan
    def test_one_senders_publishes_and_posts_keep_their_order(self):
        self.create(capture=["site.*"])
        sent = [("work" if number % 3 == 0 else f"site.{number}", number) for number in range(200)]
        for post in [self.client.start_post(name, number, publish=name != "work") for name, number in sent]:
            self.client.value(post)
        self.assertEqual(self.take(200), sent)
        self.lua_lines("""
            local iso = require "isoport"
            for n = 0, 199 do iso.send(n % 3 == 0 and "work" or "site." .. n, n, {optional = true}) end""")
        self.assertEqual(self.take(200), sent)

    def test_what_cannot_be_stored_is_not_published_at_all(self):
        self.create(capture=["site.*"])
        result = self.run_lua("""
            local iso = require "isoport"
            iso.publish("site.hall", iso.port())""")
        self.assertIn('the queue "work" captures this name, and a value that holds a port', result.stderr)
        self.assertEqual(self.counts(), (0, 0, 0))


class Tracing(CaptureTest, TraceTest):
    def test_a_trace_of_the_queue_has_the_published_name_and_the_queue_as_the_sender(self):
        self.create(capture=["site.*"])
        trace = self.start_cli("trace", "work", "--json")
        self.wait_until(lambda: self.publish("site.hall", 1) or "stored" in trace.stdout, "a first event")
        self.work_off(self.worker(), self.counts()[0])
        trace.wait_for_output("completed")
        trace.stop()
        events = {event["event"]: event for event in map(json.loads, trace.lines)}
        for kind, side in ("stored", "receiver"), ("dispatched", "sender"):
            self.assertEqual((events[kind]["name"], events[kind][side]["name"]), ("site.hall", "work"))


class Setting(CaptureTest):
    def test_it_is_a_set_that_is_shown_stored_and_compared(self):
        self.cli_output("queue", "create", "work", "--capture", "site.*", "--capture", "door")
        self.create("plain", capture=[])
        self.restart()
        self.assertEqual(self.captures(), {"work": ["door", "site.*"], "plain": []})
        self.assertRegex(self.cli_output("queues"), r"capture\nplain .* -\nwork .* door,site\.\*\n")
        self.assertIn("  capture     door site.*\n", self.cli_output("inspect", "work"))
        self.create(capture=["site.*", "door", "site.*"])
        for name, capture in ("work", ["door"]), ("work", None), ("plain", ["door"]):
            with self.refused("exists", "its `capture` differs"):
                self.create(name, capture=capture)
        self.client.request("queue_delete", name="work")
        self.publish("door", "for nobody")
        self.create()
        self.assertEqual((self.captures(), self.counts()), ({"work": [], "plain": []}, (0, 0, 0)))

    def test_a_bad_one_is_refused(self):
        most = [f"site.{number}.*" for number in range(256)]
        for capture, words in (("site.*", "must be an array"), ([1], "must be an array"), ([""], "capture: "),
                               (["a b"], '"a b"'), (["a@node"], '"a@node"'), (["a\0b"], "capture: "),
                               ([*most, "more"], "at most 256 names and patterns")):
            with self.subTest(capture=capture[:2]), self.refused("invalid", words):
                self.create(capture=capture)
        self.assertEqual(self.captures(), {})
        self.create(capture=most)
        self.restart()
        self.assertEqual(self.captures(), {"work": sorted(most)})


class Configured(CaptureTest, ConfiguredQueueCase):
    def setUp(self):
        super().setUp()
        self.config["queues"]["work"]["capture"] = ["site.*"]

    def test_it_is_in_force_before_an_isolate_starts_and_until_its_stop_hook_has_run(self):
        self.provide("""
            iso.publish("site.first", 1)
            iso.on_stop(function() iso.publish("site.last", 2) end)
            iso.register("ready", iso.port(print))""")
        self.wait_for_name("ready")
        del self.config["isolates"]
        self.restart(kill=False)
        self.assertEqual(self.take(2), [("site.first", 1), ("site.last", 2)])

    @pytest.mark.asan
    def test_a_reload_changes_it_and_it_outlasts_the_configuration(self):
        self.publish("site.hall", 1)
        self.config["queues"]["work"]["capture"] = ["door"]
        self.assertEqual(self.reload(self.config), {"changed": ["queues.work"]})
        self.publish("site.hall", 2)
        self.config = {}
        self.restart(kill=False)
        self.publish("door", 3)
        self.assertEqual(self.take(2), [("site.hall", 1), ("door", 3)])

    def test_a_reload_that_fails_changes_no_capture(self):
        self.client.open("zoo")
        with self.refused("exists", "zoo"):
            self.reload({"queues": {"work": {"capture": ["door"]}, "zoo": {"capture": ["*"]}}})
        self.publish("door", 1)
        self.publish("site.hall", 2)
        self.assertEqual(self.take(1), [("site.hall", 2)])
        for capture, words in (["a b"], 'capture[0]: "a b"'), ("site.*", "capture: expected"):
            with self.refused("invalid", words):
                self.reload({"queues": {"work": {"capture": capture}}})

    def test_a_live_reload_gives_an_unread_job_to_the_worker_and_not_to_a_subscriber(self):
        script = """
            iso.lookup("gate", true)
            iso.call("gate", nil)
            iso.register("site.hall", iso.port(function(m) print("heard " .. m) end), "topic")
            iso.register("work", iso.port(function(m) print("worked on " .. iso.addressed()) end), "pool")"""
        self.provide(script)
        gate = self.connect()
        gate.open("gate")
        gate.reply(gate.receive(), None)
        self.wait_until(lambda: self.rows("queues")[0]["workers"])
        [old] = self.rows("isolates")
        reload = self.client.start_request("reload_isolate", name="work")
        starting = gate.receive()  # The old code is frozen now, so the job stays in its mailbox.
        self.publish("site.hall", "it")
        self.wait_until(lambda: "job 1 of work" in self.cli_output("inspect", old["id"]))
        gate.reply(starting, None)
        self.client.value(reload)
        self.wait_for_counts(0, 0, 0)
        self.daemon.wait_for_output("worked on site.hall")
        self.assertEqual(self.daemon.log.count("heard it"), 1)
