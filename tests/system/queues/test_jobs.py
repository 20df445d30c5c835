"""The life of a job: workers, results, keys, delays and cancelling."""

import os
import time

import pytest

import wire
from faulty_disk import FaultyDisk
from queue_case import QueueCase

pytestmark = [pytest.mark.asan, pytest.mark.tsan]


class Workers(QueueCase):
    def test_a_job_arrives_as_a_call_and_a_reply_completes_it(self):
        self.create()
        id = self.enqueue({"photo": 7}, key="seven")
        self.assertEqual(self.job(id, "state", "attempts"), ("waiting", 0))
        worker = self.worker()
        job = worker.receive()
        self.assertEqual((job.info, job.sender[1], job.message),
                         ({"name": "work", "job": id, "attempt": 1}, os.getuid(), {"photo": 7}))
        self.assertEqual(self.job(id, "state", "attempts"), ("running", 1))
        worker.reply(job, [1, 2])
        self.job(id, wait=True)
        self.restart()
        described = self.job(id)
        del described["age_ms"]
        self.assertEqual(described, {"id": id, "queue": "work", "state": "done", "attempts": 1,
                                     "uid": os.getuid(), "key": "seven", "result": [1, 2]})
        self.assert_gets_nothing(self.worker())

    def test_finishing_a_job_unanswered_completes_it(self):
        self.create()
        id = self.enqueue(1)
        worker = self.worker(reports=True)
        worker.send(wire.FINISHED, worker.receive().call, 1)
        self.assertEqual(self.job(id, "state", "result", wait=True), ("done", None))

    def test_a_worker_takes_one_job_unless_it_asks_for_more(self):
        self.create()
        for number in range(5):
            self.enqueue(number)
        one = self.worker()
        self.assertEqual(one.receive().message, 0)
        three = self.worker(concurrency=3)
        self.assertEqual([three.receive().message for _ in range(3)], [1, 2, 3])
        self.assert_gets_nothing(one)
        self.assert_gets_nothing(three)
        self.assertEqual(self.counts(), (1, 4, 0))

    def test_a_worker_gets_its_next_job_while_completions_wait_for_the_disk(self):
        disk = FaultyDisk(self)
        for name, ordered in ("free", False), ("strict", True):
            self.create(name, ordered=ordered)
            ids = [self.enqueue(number, name) for number in range(20)]
            worker = self.worker(name)
            first = worker.receive()
            with disk.stalled():
                worker.reply(first, None)
                self.assertEqual(self.work_off(worker, 19), list(range(1, 20)))
            self.assertEqual(self.job(ids[-1], "state", wait=True), ("done",))

    def test_a_job_that_ran_when_the_daemon_died_runs_again_at_no_cost(self):
        self.create(attempts=1)
        id = self.enqueue("again")
        for _ in range(3):
            self.assertEqual(self.worker().receive().info, {"name": "work", "job": id, "attempt": 1})
            self.restart()

    def test_call_timeout_does_not_apply(self):
        self.start_daemon(call_timeout="1ms")
        self.create(attempts=1)
        id = self.enqueue(1)
        worker = self.worker()
        job = worker.receive()
        with self.refused("timeout"):
            self.client.request("job", id=id, wait_ms=50)
        worker.reply(job, "slow")
        self.assertEqual(self.job(id, "result", wait=True), ("slow",))

    def test_jobs_that_are_given_back_keep_their_order_and_cost_no_attempt(self):
        self.create(attempts=1)
        for number in range(6):
            self.enqueue(number)
        leaver = self.worker(concurrency=3, reports=True)
        self.assertEqual([leaver.receive().message for _ in range(3)], [0, 1, 2])
        leaver.send(wire.RETURN, 0, 0)
        self.wait_for_counts(6, 0, 0)
        worker = self.worker(concurrency=6)
        self.assertEqual([(job.message, job.info["attempt"]) for job in (worker.receive() for _ in range(6))],
                         [(number, 1) for number in range(6)])

    def test_workers_that_take_jobs_as_fast_as_they_are_read_do_not_hold_up_the_disk_thread(self):
        disk = FaultyDisk(self)
        self.create()
        for _ in range(8):
            id = self.enqueue(bytes(1 << 20))
        self.job(id)  # any checkpoint is over now
        with disk.stalled():
            self.client.start_request("enqueue", name="work")
            disk.wait_for_sync()
            worker = self.worker(concurrency=100)
            listing = worker.start_request("jobs", name="work", filter="state=running")
            worker.open()
        self.assertLessEqual(len(worker.value(listing)["rows"]), 2)
        self.assertEqual(self.work_off(worker, 9), [bytes(1 << 20)] * 8 + [None])

    @pytest.mark.scale
    def test_a_backlog_is_not_held_in_memory(self):
        self.create()
        before = self.status()["memory"]  # This includes the rings of clients that use shared memory.
        for _ in range(40000):
            self.client.send(wire.POST, 0, "work", None, "x" * 200)
        self.client.request("sync")
        self.worker(transport="socket").receive()
        self.wait_until(lambda: self.status()["memory"] - before < 2 << 20, "the memory to fall")
        self.assertEqual(self.counts(), (39999, 1, 0))


class Results(QueueCase):
    def test_a_key_gives_the_first_job_in_every_state_and_across_restarts(self):
        self.create()
        self.create("other")
        both = [self.client.start_request("enqueue", name="work", message=n, key="k") for n in (1, 2)]
        self.assertEqual([self.client.value(id) for id in both], [1, 1])
        self.assertEqual(self.enqueue(3, "other", key="k"), 2)
        self.restart()
        worker = self.worker()
        job = worker.receive()
        self.assertEqual((job.message, self.enqueue(4, key="k")), (1, 1))
        worker.reply(job, "once")
        self.assertEqual(self.enqueue(5, key="k", wait=True)["result"], "once")
        self.assert_gets_nothing(worker)

    def test_a_result_and_its_key_go_after_keep(self):
        self.create(keep_ms=0)
        waiter = self.client.start_request("enqueue", name="work", message=1, key="k", wait=True)
        worker = self.worker()
        worker.reply(worker.receive(), "brief")
        self.assertEqual(self.client.value(waiter)["result"], "brief")
        self.wait_until(lambda: self.client.result(self.client.start_request("job", id=1)).error)
        self.assertEqual(self.enqueue(1, key="k"), 2)

    def test_a_job_from_a_post_is_forgotten_unless_somebody_waits_for_it(self):
        self.create()
        self.client.post("work", 1)
        self.client.post("work", 2)
        waiter = self.client.start_request("job", id=2, wait_ms=wire.FOREVER)
        self.job(2)
        self.work_off(self.worker(), 2)
        self.assertEqual(self.client.value(waiter)["state"], "done")
        with self.refused("not_found", "there is no job 1"):
            self.job(1)

    def test_a_waiter_that_leaves_does_not_cancel_the_job(self):
        self.create()
        for _ in range(100):
            leaver = self.connect()
            leaver.start_request("enqueue", name="work", message=1, key="k", wait=True)
            leaver.request("enqueue", name="work", message=1, key="k")
            leaver.close()
        self.assertEqual(self.work_off(self.worker(), 1), [1])

    def test_a_delayed_job_starts_no_earlier_even_across_a_restart(self):
        self.create()
        began = time.monotonic()
        id = self.enqueue("later", delay_ms=400)
        never = self.enqueue("much later", delay_ms=10**9)
        self.restart()
        self.assertEqual(self.worker().receive().info["job"], id)
        self.assertGreaterEqual(time.monotonic(), began + 0.4)
        self.assertGreater(self.job(never)["due_ms"], 10**9 - 10**6)

    def test_many_jobs_can_come_due_at_once(self):
        self.create()
        ids = [self.client.start_request("enqueue", name="work", message=n, delay_ms=50) for n in range(2500)]
        self.client.value(ids[-1])
        self.assertEqual(sorted(self.work_off(self.worker(concurrency=200), 2500)), list(range(2500)))


class Commands(QueueCase):
    def test_cancelling_stops_a_job_in_any_place(self):
        self.create()
        running, in_window, kept = (self.enqueue(number) for number in range(3))
        delayed = self.enqueue(3, delay_ms=10**6)
        worker = self.worker()
        job = worker.receive()
        waiter = self.client.start_request("job", id=running, wait_ms=wire.FOREVER)
        for id in running, in_window, delayed, delayed:
            self.client.request("job_cancel", id=id)
        self.assertEqual(self.client.value(waiter)["state"], "cancelled")
        worker.reply(job, "ignored")
        self.assertEqual(self.work_off(worker, 1), [2])
        self.job(kept, wait=True)
        self.restart()
        self.assertEqual([self.job(id, "state", "attempts") for id in (running, in_window, delayed)],
                         [("cancelled", 1), ("cancelled", 0), ("cancelled", 0)])
        self.assertEqual(self.counts(), (0, 0, 0))
        with self.refused("invalid", "is done, so it is too late to cancel it"):
            self.client.request("job_cancel", id=kept)

    def test_a_completion_that_came_first_wins_over_a_cancel(self):
        disk = FaultyDisk(self)
        self.create()
        id = self.enqueue(1)
        worker = self.worker()
        job = worker.receive()
        with disk.stalled():
            self.client.start_post("work", 2)
            disk.wait_for_sync()
            cancel = self.client.start_request("job_cancel", id=id)
            self.client.request("status")
            worker.reply(job, "made it")
            worker.request("sync")
        self.assertEqual(self.client.result(cancel).code, "invalid")
        self.assertEqual(self.job(id, "result"), ("made it",))

    def test_a_cancel_that_cannot_be_committed_leaves_the_job(self):
        disk = FaultyDisk(self)
        self.create()
        ids = [self.enqueue(number) for number in range(3)]
        worker = self.worker()
        first = worker.receive()
        with disk.failing_syncs(), self.refused("failed"):
            self.client.request("job_cancel", id=ids[1])
        worker.reply(first, None)
        self.assertEqual(self.work_off(worker, 2), [1, 2])

    def test_deleting_a_job_frees_its_key(self):
        self.create()
        id = self.enqueue(1, key="k")
        waiter = self.client.start_request("job", id=id, wait_ms=wire.FOREVER)
        self.job(id)
        self.client.request("job_delete", id=id)
        self.assertEqual(self.client.result(waiter).code, "not_found")
        self.assertEqual(self.enqueue(2, key="k"), id + 1)
        self.assertEqual(self.work_off(self.worker(), 1), [2])

    def test_an_unknown_id_is_not_found(self):
        self.create()
        self.enqueue(1)
        for method in "job", "job_cancel", "job_retry", "job_delete":
            for id in 0, 2, 2**49 + 1, 2**64 - 1:
                with self.refused("not_found", f"there is no job {id}"):
                    self.client.request(method, id=id)
