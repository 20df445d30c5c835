"""What the daemon's stop does to queues, their jobs, and those who wait for them."""

import signal
import socket
import unittest
from pathlib import Path

import harness
import wire
from faulty_disk import FaultyDisk
from queue_case import QueueCase
from stop_case import REFUSAL, StopTest

WAITING_FOR_DISK = "stopping: waiting for the disk to finish the last commit"


class QueueStopCase(QueueCase, StopTest):
    def start_again(self):
        self.assertEqual(self.daemon.wait(), 0)
        self._client = None
        self.start_daemon()

    def start_waiting(self, id, client=None):
        client = client or self.client
        request = client.start_request("job", id=id, wait_ms=wire.FOREVER)
        client.request("job", id=id)  # The disk thread keeps the order, so the first request is now waiting.
        return request


class Jobs(QueueStopCase):
    def test_a_running_job_finishes_and_no_other_starts(self):
        self.create()
        first, second = self.enqueue("first"), self.enqueue("second")
        worker = self.worker()
        job = worker.receive()
        waits = [self.start_waiting(first), self.start_waiting(second)]
        self.begin_stop()
        with self.refused("closed", f"the daemon is stopping; job {second} is stored"):
            self.client.value(waits[1])
        with self.refused("closed", f"job {second} is stored"):
            self.job(second, wait=True)
        worker.reply(job, "result")
        self.assertEqual(self.client.value(waits[0])["result"], "result")
        self.assertEqual(self.read_to_the_end(worker), [])
        self.assert_stops_without_a_word()
        self.start_again()
        self.assertEqual(self.job(first, "state", "result"), ("done", "result"))
        self.assertEqual(self.job(second, "state", "attempts"), ("waiting", 0))

    def test_an_attempt_that_fails_meanwhile_is_stored_and_its_waiter_is_told(self):
        self.create(backoff_ms=0)
        id, worker = self.enqueue("job"), self.worker()
        job, wait = worker.receive(), self.start_waiting(id)
        self.begin_stop()
        self.wait_for_refusals(self.client)
        self.fail_attempt(worker, job)
        with self.refused("closed", f"job {id} is stored"):
            self.client.value(wait)
        self.start_again()
        self.assertEqual(self.job(id, "state", "attempts", "error"), ("waiting", 1, "no luck"))

    def test_an_interrupted_job_costs_no_attempt(self):
        for name in ("process", "isolate"):
            self.create(name, attempts=1)
        worker = self.worker("process")
        self.spawn(self.client, """
            local iso = require "isoport"
            iso.register("isolate", iso.port(function() print("running"); iso.sleep(3600000) end), "pool")
        """)
        ids = {name: self.enqueue("job", name) for name in ("process", "isolate")}
        worker.receive()
        self.daemon.wait_for_output("running")
        waiters = [self.connect() for _ in ids]
        waits = [*map(self.start_waiting, ids.values(), waiters)]
        self.begin_stop()
        self.wait_for_refusals(*waiters)
        self.daemon.send_signal(signal.SIGINT)
        self.assertEqual([waiter.result(wait).code for waiter, wait in zip(waiters, waits)], ["closed"] * 2)
        self.start_again()
        for name, id in ids.items():
            self.assertEqual(self.worker(name).receive().info, {"name": name, "job": id, "attempt": 1})
        self.daemon.kill()

    def test_a_backlog_neither_delays_the_stop_nor_starts_a_provider(self):
        self.create()
        self.enqueue("job")
        self.daemon.stop()
        self.configure({"work": {"script": 'error("no luck")', "start": "on_demand"}})
        self.wait_for_state("failed", "work")
        self.assertEqual(self.daemon.stop(), 0)
        self.assertNotIn("stop", self.daemon.log)

    def test_an_isolate_that_waits_for_a_job_does_not_delay_the_stop(self):
        self.create()
        self.spawn(self.client, """
            local iso = require "isoport"
            iso.register("front", iso.port(function(id)
              print("waiting")
              return select(2, pcall(iso.wait_job, id)).code
            end))
        """)
        call = self.client.start_call("front", self.enqueue("job"))
        self.daemon.wait_for_output("waiting")
        self.begin_stop()
        self.assertEqual((self.client.value(call), self.daemon.wait()), ("closed", 0))

    def test_what_a_stop_hook_sends_is_stored(self):
        self.create()
        self.spawn(self.client, """
            local iso = require "isoport"
            iso.register("saver", iso.port(function() end))
            iso.on_stop(function() iso.send("work", "last words") end)
        """)
        self.begin_stop()
        self.assert_stops_without_a_word()
        self.start_again()
        self.assertEqual(self.work_off(self.worker(), 1), ["last words"])

    def test_enqueue_is_new_work_unless_it_was_written_in_time_or_comes_from_a_worker(self):
        self.create()
        self.enqueue("running")
        worker = self.worker()
        job = worker.receive()
        with self.signalled_while_frozen():
            early = self.client.start_request("enqueue", name="work", message="early")
        self.client.value(early)
        self.wait_for_refusals(self.client, worker)
        with self.refused("closed", REFUSAL):
            self.enqueue("late")
        worker.request("enqueue", name="work", message="next step")
        worker.reply(job, None)
        self.assertEqual(self.totals()[:3], (0, 0, 1))
        self.start_again()
        worker = self.worker()
        self.assertEqual(self.work_off(worker, 2), ["early", "next step"])
        self.assert_gets_nothing(worker)


class LastCommit(QueueStopCase):
    def setUp(self):
        super().setUp()
        self.disk = FaultyDisk(self)

    def assert_outlasts(self, end_the_waits):
        """The second job and the post arrive during the sync, so they need another commit after it."""
        self.create()
        with self.disk.stalled():
            requests = [self.client.start_request("enqueue", name="work", message=1)]
            self.disk.wait_for_sync()
            requests += [self.client.start_request("enqueue", name="work", message=2),
                         self.client.start_post("work", 3)]
            self.settle(self.client)
            self.begin_stop()
            end_the_waits()
            self.daemon.wait_for_output(WAITING_FOR_DISK)
            self.assertIsNone(self.daemon.returncode)
        self.assertEqual([self.client.value(request) for request in requests], [1, 2, None])
        self.assert_fatal(self.client, "disconnected", "the daemon is stopping")
        self.assertEqual((self.daemon.wait(), self.daemon.log.count("\n")), (0, 1), self.daemon.log)
        self.start_again()
        self.assertEqual(self.work_off(self.worker(), 3), [1, 2, 3])

    def test_it_outlasts_stop_timeout_and_is_confirmed(self):
        self.start_daemon(stop_timeout="100ms")
        self.assert_outlasts(lambda: None)

    def test_it_outlasts_a_second_signal_and_is_confirmed(self):
        self.assert_outlasts(lambda: self.daemon.send_signal(signal.SIGINT))

    def test_a_completion_is_committed_after_its_worker_has_gone(self):
        self.start_daemon(stop_timeout="100ms")
        self.create()
        id, worker = self.enqueue("job"), self.worker()
        job = worker.receive()
        with self.disk.stalled():
            worker.reply(job, "result")
            self.disk.wait_for_sync()
            worker.close()
            self.client.close()
            self.begin_stop()
            self.daemon.wait_for_output(WAITING_FOR_DISK)
        self.start_again()
        self.assertEqual(self.job(id, "state", "result"), ("done", "result"))

    def test_a_timer_that_keeps_the_disk_busy_does_not_delay_the_stop(self):
        self.configure({"counter": {"grants": {"store": "counter"}, "script": """
            local iso, store = require "isoport", require "isoport.store"
            iso.periodic(1, function(timer) store.set("ticks", timer.tick) end)
        """}})
        with self.disk.slow(0.03):
            self.wait_until(lambda: [path.name for path in self.disk.synced].count("isoport.db-wal") > 3,
                            "a few commits")
            self.begin_stop()
            self.assert_stops_without_a_word()

    @unittest.skipUnless(b"libsystemd.so" in Path(harness.ISOPORTD).read_bytes(), "built without libsystemd")
    def test_systemd_is_asked_for_more_time_for_as_long_as_it_lasts(self):
        manager = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.addCleanup(manager.close)
        manager.settimeout(harness.DEADLINE)
        self.environment["NOTIFY_SOCKET"] = str(self.folder / "notify")
        manager.bind(self.environment["NOTIFY_SOCKET"])
        self.start_daemon(stop_timeout="100ms")
        self.create()
        with self.disk.stalled():
            self.client.start_request("enqueue", name="work", message=1)
            self.disk.wait_for_sync()
            self.begin_stop()
            self.assertEqual([manager.recv(99).split()[0] for _ in range(4)],
                             [b"READY=1", b"STOPPING=1", *[b"EXTEND_TIMEOUT_USEC=10000000"] * 2])
        self.assertEqual(self.daemon.wait(), 0)
