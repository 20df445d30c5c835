"""A job's progress is memory that its worker holds in the daemon."""

import wire
from access_case import ALICE, AccessTest, needs_root, rule


@needs_root
class ProgressQuota(AccessTest):
    def test_progress_counts_against_the_workers_quota(self):
        self.start_with(rule(ALICE, own=["work"]), user_memory="4MiB")
        admin, worker = self.connect(), self.connect_as(ALICE)
        admin.request("queue_create", name="work", attempts=1)
        worker.request("register", name="work", port=worker.open(), kind="pool", concurrency=10)
        ids = [admin.request("enqueue", name="work", message=number) for number in range(10)]
        for job in [worker.receive() for _ in ids]:
            worker.send(wire.PART, job.call, bytes(400_000))
        worker.request("sync")
        self.assertIn("progress", admin.request("job", id=ids[0]))
        self.assertIn("user_memory", admin.request("job", id=ids[-1], wait_ms=5000)["error"])
