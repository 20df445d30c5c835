"""Attempts that fail: backoff, timeouts, failed jobs and ordered queues."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from faulty_disk import FaultyDisk
from queue_case import QueueCase

pytestmark = pytest.mark.asan

WORKER = 'local iso = require "isoport"; iso.register("work", iso.port(type), "pool")'


class Retries(QueueCase):
    def test_a_job_fails_after_its_attempts_and_is_kept_until_it_is_retried(self):
        self.create(attempts=3, backoff_ms=20, keep_ms=0)
        id = self.enqueue("stubborn")
        worker = self.worker()
        began = time.monotonic()
        for attempt in 1, 2, 3:
            job = worker.receive()
            self.assertEqual(job.info["attempt"], attempt)
            self.fail_attempt(worker, job, f"error {attempt}")
        self.assertGreaterEqual(time.monotonic() - began, 0.02 + 0.04)
        self.assertEqual(self.job(id, "state", "attempts", "error", wait=True), ("failed", 3, "error 3"))
        self.daemon.wait_for_output(f'job {id} of the queue "work" has failed')
        self.restart()
        self.assertEqual((self.counts(), self.job(id, "message")), ((0, 0, 1), ("stubborn",)))
        self.client.request("job_retry", id=id)
        with self.refused("invalid", "is waiting, and only a failed job can be retried"):
            self.client.request("job_retry", id=id)
        job = self.worker().receive()
        self.assertEqual((job.message, job.info["attempt"]), ("stubborn", 1))

    def test_the_backoff_doubles_up_to_five_minutes(self):
        self.create(attempts="forever", backoff_ms=40000)
        id = self.enqueue(1)
        database = Path(self.status()["state"]) / "isoport.db"
        for seconds in 40, 80, 160, 300, 300:
            worker = self.worker()
            before = time.time()
            self.fail_attempt(worker, worker.receive())
            self.wait_until(lambda: "due_ms" in self.job(id))
            after = time.time()
            self.daemon.stop()
            with closing(sqlite3.connect(database)) as stored, stored:
                [(due,)] = stored.execute("SELECT due FROM delayed_jobs")
                stored.execute("UPDATE delayed_jobs SET due = 1")
            self.assertTrue(before <= due / 1000 - seconds <= after + 0.002, (seconds, due / 1000 - before))
            self.restart(kill=False)

    def test_a_retry_holds_up_no_other_job(self):
        self.create(backoff_ms=10**6)
        ids = [self.enqueue(number) for number in range(3)]
        worker = self.worker()
        self.fail_attempt(worker, worker.receive())
        self.assertEqual(self.work_off(worker, 2), [1, 2])
        self.assertEqual(self.job(ids[0], "state", "attempts", "error"), ("waiting", 1, "no luck"))

    def test_the_death_of_a_worker_fails_the_attempt(self):
        self.create(attempts=2, backoff_ms=0)
        id = self.enqueue(1)
        for attempt in 1, 2:
            worker = self.worker()
            self.assertEqual(worker.receive().info["attempt"], attempt)
            worker.close()
        self.assertEqual(self.job(id, "state", "error", wait=True),
                         ("failed", "its worker went away before it answered"))

    def test_an_attempt_fails_at_the_timeout_and_its_late_answer_is_ignored(self):
        self.create(attempts=1, timeout_ms=200)
        id = self.enqueue(1)
        worker = self.worker()
        job = worker.receive()
        self.assertEqual(self.job(id, "state", "error", wait=True),
                         ("failed", "it ran past the queue's timeout (200 ms)"))
        worker.reply(job, "late")
        worker.request("sync")
        self.assertEqual(self.job(id, "state"), ("failed",))

    def test_a_job_that_a_paused_worker_never_saw_costs_no_attempt(self):
        self.create(attempts=1, timeout_ms=30)
        isolate = self.spawn_lua(WORKER)
        self.cli_output("pause", isolate)
        id = self.enqueue(1)
        self.wait_until(lambda: self.job(id)["age_ms"] > 60 and self.counts() == (1, 0, 0))
        self.assertEqual(self.worker().receive().info["attempt"], 1)

    def test_a_job_that_an_isolate_has_no_room_for_fails_in_the_end(self):
        self.start_daemon(isolate_memory="256KiB")
        self.create(attempts=2, backoff_ms=0)
        self.spawn_lua(WORKER)
        job = self.enqueue("x" * 10**6, wait=True)
        self.assertEqual((job["state"], job["attempts"]), ("failed", 2))

    def test_a_completion_is_saved_once_the_disk_works_and_the_job_runs_only_once(self):
        disk = FaultyDisk(self)
        self.create()
        id = self.enqueue(1)
        worker = self.worker()
        job = worker.receive()
        with disk.full():
            worker.reply(job, "kept")
            self.daemon.wait_for_output("the disk is full")
        self.assertEqual(self.job(id, "result", wait=True), ("kept",))
        self.assert_gets_nothing(worker)
        self.enqueue(2)
        self.assertEqual(self.work_off(worker, 1), [2])


class Ordered(QueueCase):
    def test_one_job_runs_at_a_time(self):
        self.create(ordered=True)
        for number in range(3):
            self.enqueue(number)
        worker = self.worker(concurrency=5)
        for number in range(3):
            job = worker.receive()
            self.assertEqual(job.message, number)
            self.assert_gets_nothing(worker)
            worker.reply(job, None)

    def test_a_retry_holds_back_the_rest_across_a_restart_until_it_is_cancelled(self):
        self.create(ordered=True, backoff_ms=10**6)
        ids = [self.enqueue(number) for number in range(3)]
        worker = self.worker()
        self.fail_attempt(worker, worker.receive())
        self.wait_until(lambda: "due_ms" in self.job(ids[0]))
        self.assert_gets_nothing(worker)
        self.restart()
        worker = self.worker()
        self.assert_gets_nothing(worker)
        self.client.request("job_cancel", id=ids[0])
        self.assertEqual(self.work_off(worker, 2), [1, 2])

    def test_the_order_holds_through_failures_and_a_job_that_fails_for_good(self):
        self.create(ordered=True, attempts=3, backoff_ms=1)
        for number in range(5):
            self.enqueue(number)
        worker = self.worker(concurrency=5)
        expected = [(0, 1), (1, 1), (1, 2), (2, 1), (2, 2), (2, 3), (3, 1), (4, 1)]
        for number, attempt in expected:
            job = worker.receive()
            self.assertEqual((job.message, job.info["attempt"]), (number, attempt))
            if number == 2 or (number, attempt) == (1, 1):
                self.fail_attempt(worker, job)
            else:
                worker.reply(job, None)
        self.wait_for_counts(0, 0, 1)

    def test_an_older_job_that_becomes_ready_does_not_pass_a_retry(self):
        self.create(ordered=True, attempts=2, backoff_ms=0)
        old = self.enqueue("old")
        worker = self.worker()
        for _ in range(2):
            self.fail_attempt(worker, worker.receive())
        self.enqueue("new")
        job = worker.receive()
        self.client.request("job_retry", id=old)
        self.fail_attempt(worker, job)
        self.assertEqual(self.work_off(worker, 2), ["new", "old"])
