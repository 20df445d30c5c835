"""Queues from a native module: as a worker, and as a sender."""

import os

from faulty_disk import FaultyDisk
from native_case import ProbeTest, WithProbe, packed
from protocol_case import ProtocolTest
from wire import FOREVER, port_value

DEFAULT = -2


class Queues(ProbeTest):
    def setUp(self):
        super().setUp()
        self.boss.request("queue_create", name="work", attempts=2, backoff_ms=1)
        self.start_probe()

    def enqueue(self, *command):
        return self.boss.request("enqueue", name="work", message=command)

    def job(self, id, wait_ms=FOREVER):
        job = self.boss.request("job", id=id, wait_ms=wait_ms)
        return job["state"], job["attempts"], job.get("result" if job["state"] == "done" else "error")

    def test_a_reply_completes_a_job_and_so_does_a_handler_that_just_returns(self):
        self.do("work", "work")
        for command, result in ((("reply", 0, packed("done")), "done"), (("return", 0), None)):
            id = self.enqueue(*command)
            self.expect("job", job=id, attempt=1, name="work", uid=os.getuid())
            self.assertEqual(self.job(id), ("done", 1, result))

    def test_other_messages_are_no_jobs(self):
        port = self.do("open")
        self.boss.post(port, 1)
        self.boss.call(port, 2)
        for data in (1, 2):
            self.expect("message", data=data, job=0, attempt=0)

    def test_an_error_fails_each_attempt(self):
        self.do("work", "work")
        id = self.enqueue("fail", "no paper")
        for attempt in (1, 2):
            self.expect("job", job=id, attempt=attempt)
        self.assertEqual(self.job(id), ("failed", 2, "no paper"))
        self.expect("ended", ticket=self.do("wait_job", id, DEFAULT), job=id, status="failed",
                    error=f"job {id} failed: no paper", data=None)
        self.expect("cancelled", ticket=self.do("cancel_job", id), status="invalid")

    def test_a_deferred_job_runs_until_it_is_answered(self):
        self.do("work", "work")
        id = self.enqueue("defer")
        self.expect("job", job=id)
        call = self.expect("deferred")["call"]
        self.assertEqual(self.job(id, 0), ("running", 1, None))
        self.do("reply", call, packed(7))
        self.assertEqual(self.job(id), ("done", 1, 7))

    def test_it_enqueues_and_gets_the_deepest_result(self):
        deep = "core"
        for _ in range(30):
            deep = [deep]
        ticket = self.do("enqueue", "work", packed(deep), "key", 0)
        event = self.expect("enqueued", ticket=ticket, status="ok")
        id = event["job"]
        self.assertEqual(event["data"], id)
        self.expect("enqueued", ticket=self.do("enqueue", "work", packed(2), "key", 0), job=id)
        ticket = self.do("wait_job", id, FOREVER)
        worker = self.connect()
        worker.request("register", name="work", port=worker.open(), kind="pool")
        job = worker.receive()
        worker.reply(job, job.message)
        self.expect("ended", ticket=ticket, status="ok", job=id, data=deep)

    def test_a_wait_times_out_is_given_up_or_ends_with_a_cancellation(self):
        self.do("enqueue", "work", None, None, 3600000)
        id = self.expect("enqueued", status="ok")["job"]
        self.assertGreater(self.boss.request("job", id=id)["due_ms"], 3000000)
        for timeout in (0, 1):
            self.expect("ended", ticket=self.do("wait_job", id, timeout), job=id, status="timeout")
        self.assertEqual(self.do("cancel", self.do("wait_job", id, FOREVER)), 1)
        self.expect("cancelled", ticket=self.do("cancel_job", id), job=id, status="ok")
        self.expect("ended", ticket=self.do("wait_job", id, 0), status="failed",
                    error=f"job {id} was cancelled")
        self.expect("ended", ticket=self.do("wait_job", id + 1000, 0), status="not_found")
        self.expect_nothing()

    def test_mistakes_are_refused_at_once(self):
        for code, command in (("not_found", ("enqueue", "absent", None, None, 0)),
                              ("invalid", ("enqueue", None, None, None, 0)),
                              ("invalid", ("enqueue", "boss", None, None, 0)),
                              ("invalid", ("enqueue", "work", b"\xc1", None, 0)),
                              ("invalid", ("enqueue", "work", packed(port_value(self.port)), None, 0)),
                              ("invalid", ("enqueue", "work", None, "", 0)),
                              ("invalid", ("enqueue", "work", None, None, -1)),
                              ("invalid", ("wait_job", 1, -3)),
                              ("invalid", ("wait_job", 0, 0)),
                              ("invalid", ("cancel_job", 0))):
            with self.subTest(command), self.refused("failed", f"{code}: "):
                self.do(*command)
        self.expect_nothing()


class FailingDisk(WithProbe, ProtocolTest):
    def test_the_handler_of_an_enqueue_hears_of_a_failed_commit(self):
        disk = FaultyDisk(self)
        self.boss, _ = self.holder("boss")
        self.boss.request("queue_create", name="work")
        with disk.failing_syncs():
            self.boss.request("spawn", path=str(self.module), message=["serve", "probe"])
            self.boss.call("probe", ["enqueue", "work", None, None, 0])
            self.expect("enqueued", status="failed", job=0)
