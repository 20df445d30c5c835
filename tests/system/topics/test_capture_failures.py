"""A publish that a queue cannot capture never passes in silence."""

import contextlib
import sqlite3

import pytest

from access_case import ALICE, BOB, AccessTest, User, needs_root, rule
from faulty_disk import FaultyDisk
from native_case import MODULES, build_module
from queue_case import QueueCase, list_jobs
from state_case import StateTest
from wire import FOREVER, POST, frame

NOT_STORED = 'live subscribers have the message, but the queue "work" could not store it: '
PUBLISH = 'require("isoport").publish("site.hall", "from lua")'


def publish_together(client, *messages):
    """Publishes in one write, and returns the ids of the posts."""
    ids = [client.new_id() for _ in messages]
    frames = (frame(POST, id, "site.hall", {"publish": True}, each) for id, each in zip(ids, messages))
    client.write(b"".join(frames))
    return ids


class FailureTest(StateTest):
    def start_capturing(self, *flags, **settings):
        self.start(*flags)
        self.client.request("queue_create", name="work", capture=["site.*"], **settings)

    def publish(self, message, name="site.hall"):
        self.client.post(name, message, publish=True)

    def subscribe(self):
        subscriber = self.connect()
        subscriber.request("register", name="site.*", port=subscriber.open(), kind="topic")
        return subscriber

    def waiting(self):
        return {row["name"]: row["waiting"] for row in self.client.rows("queues")}


class Committing(FailureTest):
    def setUp(self):
        super().setUp()
        self.disk = FaultyDisk(self)

    @pytest.mark.tsan
    def test_a_publish_is_confirmed_after_the_sync_and_then_survives_a_crash(self):
        self.start_capturing()
        self.client.request("queue_create", name="other", capture=["*"])
        subscriber = self.subscribe()
        with self.disk.stalled():
            publish = self.client.start_post("site.hall", "warm", publish=True)
            self.disk.wait_for_sync()
            self.assertEqual(subscriber.receive().message, "warm")
            self.client.request("status")
            self.assertNotIn(publish, self.client.results)
        self.client.value(publish)
        self.crash_and_start()
        self.assertEqual((self.drain(), self.drain("other")), (["warm"], ["warm"]))

    def test_a_stream_that_stops_at_a_refusal_shares_commits_and_is_stored_without_a_gap(self):
        self.start_capturing()
        subscriber, sender = self.subscribe(), self.connect(stop_at_refusal=True)
        sender.post("site.hall", 0, publish=True)
        with self.disk.stalled():
            publishes = publish_together(sender, 1, 2, 3)
            self.disk.wait_for_sync()
            self.assertEqual([subscriber.receive().message for _ in range(4)], [0, 1, 2, 3])
            self.disk.fail_next_sync()
        self.assertEqual([sender.result(each).code for each in publishes], ["failed"] * 3)
        self.assertEqual(self.drain(), [0])

    def test_such_a_stream_goes_no_further_once_one_of_two_queues_is_full(self):
        self.start_capturing(max_size=100)
        self.client.request("queue_create", name="other", capture=["*"])
        sender = self.connect(stop_at_refusal=True)
        with self.disk.stalled():
            publishes = publish_together(sender, bytes(200), "small")
            self.disk.wait_for_sync()
        self.assertEqual([sender.result(each).code for each in publishes], ["full", "closed"])
        self.assertEqual(self.waiting(), {"work": 0, "other": 1})

    def test_a_full_queue_costs_the_other_queue_and_the_subscribers_nothing(self):
        self.start_capturing(max_size=60)
        self.client.request("queue_create", name="other", capture=["*"])
        subscriber = self.subscribe()
        self.publish(1)
        with self.refused("full", NOT_STORED, "its max_size is 60 bytes"):
            self.publish(2)
        self.assertRegex(self.run_lua(PUBLISH).stderr, f"full: .*{NOT_STORED}")
        self.assertEqual([subscriber.receive().message for _ in range(3)], [1, 2, "from lua"])
        self.assertEqual(self.drain("other"), [1, 2, "from lua"])
        self.assertEqual(self.waiting()["work"], 1)

    @pytest.mark.asan
    def test_a_failing_disk_gives_a_process_one_of_two_codes_and_an_isolate_a_dead_letter(self):
        self.start_capturing()
        with self.disk.failing_syncs():
            with self.refused("failed", NOT_STORED, f"cannot sync {self.database}"):
                self.publish("unsynced")
            self.lua_lines(PUBLISH)
            self.wait_until(lambda: self.status()["dead_letters"] == 1)
        with self.disk.full(), self.refused("full", NOT_STORED, "the disk is full"):
            self.publish("unwritten")
        self.publish("stored")
        self.crash_and_start()
        self.assertEqual(self.drain(), ["stored"])

    @pytest.mark.tsan
    def test_an_isolate_waits_once_the_disk_is_behind(self):
        self.start_capturing("--limit", "mailbox_size=64KiB")
        with self.disk.stalled():
            script = self.start_lua("""
                local iso = require "isoport"
                for n = 1, 300 do iso.publish("site.hall", {n, ("x"):rep(1000)}) end""")
            self.wait_until(lambda: [row for row in self.rows("isolates", state="waiting") if row["sent"]])
            self.assertLess(self.rows("isolates")[0]["sent"], 70)
        self.assertEqual(script.wait(), 0)
        self.assertEqual([number for number, _ in self.drain()], list(range(1, 301)))

    def test_one_that_cannot_wait_is_refused_once_the_disk_is_far_behind(self):
        self.start_capturing("--limit", "mailbox_size=64KiB")
        with self.disk.stalled():
            [line] = self.lua_lines("""
                local iso = require "isoport"
                for n = 0, 1000 do
                  local ok, code = iso.try_send("site.hall", ("x"):rep(1000), {optional = true})
                  if not ok then return print(n, code) end
                end""")
        accepted, code = line.split()
        self.assertEqual((code, len(self.drain())), ("full", int(accepted)))
        self.assertIn(int(accepted), range(100, 132))

    @pytest.mark.asan
    def test_a_modules_publish_does_not_overtake_its_posts_that_wait_for_room(self):
        module = build_module(self.folder / "module.so", MODULES / "post_then_publish.c")
        self.start_capturing("--limit", "mailbox_size=64KiB")
        subscriber = self.subscribe()
        with self.disk.stalled():
            self.client.request("spawn", path=str(module))
            subscriber.receive()
        self.assertEqual(self.drain(), [bytes(1000)] * 100 + [None])

    @pytest.mark.asan
    def test_a_publish_fails_with_a_queue_that_is_being_created_or_deleted(self):
        self.start()
        self.client.request("queue_create", name="other")
        with self.disk.failing_syncs(), self.disk.stalled():
            creation = self.client.start_request("queue_create", name="work", capture=["site.*"])
            self.disk.wait_for_sync()
            publish = self.client.start_post("site.hall", 1, publish=True)
            self.client.request("status")
            self.disk.fail_next_sync()
        self.assertEqual(self.client.result(creation).code, "failed")
        with self.refused("failed", NOT_STORED):
            self.client.value(publish)
        self.client.request("queue_create", name="work", capture=["site.*"])
        with self.disk.stalled():
            deletion = self.client.start_request("queue_delete", name="work")
            self.disk.wait_for_sync()
            publish = self.client.start_post("site.hall", 2, publish=True)
            self.client.request("status")
        self.client.value(deletion)
        with self.refused("failed", NOT_STORED, "has been deleted"):
            self.client.value(publish)
        self.publish(3)


class Unavailable(FailureTest):
    """The configuration does not name the queue, so only the state folder knows of its capture."""

    def setUp(self):
        super().setUp()
        self.start_capturing()
        self.publish("before")
        self.stop()

    def test_a_database_that_opens_late_misses_nothing(self):
        with contextlib.closing(sqlite3.connect(self.database)) as other:
            other.execute("SELECT * FROM queues").fetchall()
            self.start()
            with self.refused("failed", NOT_STORED, "another program"):
                self.publish("refused")
            self.publish("not captured", "elsewhere")
        self.publish("after")
        self.assertEqual(self.drain(), ["before", "after"])

    def test_a_changed_capture_is_damage_and_the_manifest_still_has_the_right_one(self):
        self.sql("UPDATE queues SET capture = NULL")
        self.start()
        with self.refused("failed", NOT_STORED, "a queue's record has a wrong checksum"):
            self.publish("refused")
        self.assertRegex(self.run_lua(PUBLISH).stderr, f"failed: .*{NOT_STORED}")
        self.assertNotIn("captures nothing", self.daemon.log)

    def test_the_log_says_if_the_manifest_is_gone_too(self):
        self.database.write_bytes(b"")
        self.manifest.unlink()
        self.start()
        self.daemon.wait_for_output("captures nothing until the database opens")

    def test_a_job_whose_name_is_damaged_fails_without_running(self):
        self.start()
        self.publish("second")
        self.stop()
        self.sql("UPDATE ready_jobs SET name = CASE slot & 255 WHEN 1 THEN 'site.wall' END")
        self.start()
        self.assertEqual(self.drain(), [])
        self.assertEqual([row["error"] for row in list_jobs(self.client)[:2]],
                         ["its message is damaged on the disk"] * 2)


@needs_root
class Access(QueueCase, AccessTest):
    def test_only_administrators_see_captured_jobs_and_workers_get_them(self):
        disk, monitor = FaultyDisk(self), User(61004)
        self.start_with(rule(ALICE, send=["*"]), rule(BOB, own=["work"]), rule(monitor, inspect=True))
        alice, bob, monitor = map(self.connect_as, (ALICE, BOB, monitor))
        with self.refused("denied"):
            alice.request("queue_create", name="work", capture=["*"])
        self.create(capture=["site.*"])
        alice.post("site.hall", "warm", publish=True)
        alice.post("work", "her own")
        bob.request("register", name="work", port=bob.open(), kind="pool")
        job = bob.receive()
        self.assertEqual((job.info["name"], job.sender[1], job.message), ("site.hall", ALICE.uid, "warm"))
        for user in alice, bob, monitor:
            for method, params in ("job", {}), ("job", {"wait_ms": FOREVER}), ("job_cancel", {}):
                with self.refused("not_found"):
                    user.request(method, id=1, **params)
        self.assertEqual([[row["id"] for row in list_jobs(user)] for user in (alice, monitor, self.client)],
                         [[2], [2], [1, 2]])
        self.assertEqual([len(user.request("inspect", name="work")["running_jobs"])
                          for user in (monitor, self.client)], [0, 1])
        with disk.failing_syncs(), self.refused("failed", NOT_STORED, "an administrator") as error:
            alice.post("site.hall", "lost", publish=True)
        self.assertNotIn("/", error["message"])

    def test_only_administrators_see_the_events_of_captured_jobs(self):
        monitor = User(61004)
        self.start_with(rule(monitor, inspect=True))
        self.create(capture=["site.*"], attempts=1)
        self.create("slow", capture=["slow.*"], attempts=1, timeout_ms=1)
        worker = self.worker()
        self.worker("slow")  # It never answers.
        self.client.post("site.hall", "secret", publish=True)
        self.client.post("work", "plain")
        self.client.post("slow.hall", "secret", publish=True)
        for _ in range(2):  # The same error, so that the second could count as a repeat of the first.
            worker.reply(worker.receive(), None, {"message": "cannot parse it"})

        def events(viewer):
            return sorted((row["job"], row["event"]) for row in viewer.request("events") if "job" in row)

        everything = [(1, "failed"), (1, "failed"), (2, "failed"), (2, "failed"), (3, "failed"),
                      (3, "timed_out")]
        self.wait_until(lambda: events(self.client) == everything, "the events of all three jobs")
        self.assertEqual(events(self.connect_as(monitor)), [(2, "failed"), (2, "failed")])

    def test_an_isolate_does_not_see_the_job_of_its_own_publish(self):
        self.create(capture=["site.*"])
        self.lua_lines(PUBLISH)
        self.wait_for_counts(1, 0, 0)
        self.assertIn("there is no job 1", self.run_lua('require("isoport").cancel_job(1)').stderr)
