"""The bound on the results and keys that a queue keeps."""

from queue_case import QueueCase, list_jobs

MIB = 1 << 20
REFUSAL = 'the queue "work" is full: the results and keys that it keeps have reached 67108864 bytes'


class KeptBytes(QueueCase):
    def kept(self):
        [row] = self.client.rows("queues")
        return row["kept_bytes"]

    def complete(self, worker, result, **params):
        id = self.enqueue(None, **params)
        worker.reply(worker.receive(), result)
        self.job(id, wait=True)
        return id

    def test_each_result_error_and_key_counts_until_it_goes(self):
        self.create(backoff_ms=10**6)
        worker = self.worker()
        self.complete(worker, "abc", key="key")
        self.assertEqual(self.kept(), (4 + 32) + (3 + 32))
        cancelled = self.enqueue(None)
        self.fail_attempt(worker, worker.receive(), "é" * 10)
        self.wait_until(lambda: self.job(cancelled, "error") != (None,), "the attempt to fail")
        self.client.request("job_cancel", id=cancelled)
        self.enqueue(None, key="waits", delay_ms=10**6)
        self.restart()
        self.assertEqual(self.kept(), 71 + (20 + 32) + (5 + 32))
        for row in list_jobs(self.client):
            self.client.request("job_delete", id=row["id"])
        self.assertEqual(self.kept(), 0)

    def test_expiry_gives_the_room_back(self):
        self.create(keep_ms=1)
        self.client.request("job_cancel", id=self.enqueue(None, key="k"))
        self.wait_until(lambda: not list_jobs(self.client), "the job to expire")
        self.assertEqual(self.kept(), 0)

    def test_at_the_limit_new_jobs_are_refused_and_all_that_is_kept_stays(self):
        self.create(max_size=100)
        worker = self.worker()
        ids = [self.complete(worker, bytes(MIB), key=str(index)) for index in range(64)]
        for add in (lambda: self.enqueue(None), lambda: self.enqueue(None, key="new"),
                    lambda: self.client.post("work", None)):
            with self.refused("full", REFUSAL):
                add()
        self.assertEqual((self.enqueue(None, key="0"), self.job(ids[0], "result")), (ids[0], (bytes(MIB),)))
        self.client.request("job_delete", id=ids[0])
        self.enqueue(None)
