"""The base class of the tests of durable queues, through the raw protocol."""

import harness
import wire


class QueueCase(harness.SystemTest):
    """`self.client` is an administrator's connection, which a restart of the daemon replaces."""

    _client = None

    @property
    def client(self) -> wire.Client:
        self._client = self._client or self.connect()
        return self._client

    def restart(self, kill: bool = True) -> None:
        if kill:
            self.daemon.kill()
        else:
            self.assertEqual(self.daemon.stop(), 0, self.daemon)
        self._client = None
        self.start_daemon()

    def create(self, name: str = "work", **settings) -> None:
        self.client.request("queue_create", name=name, **settings)

    def enqueue(self, message, name: str = "work", **params) -> int:
        return self.client.request("enqueue", name=name, message=message, **params)

    def job(self, id: int, *keys: str, wait: bool = False):
        """The job's description, or its values for these keys."""
        job = self.client.request("job", id=id, wait_ms=wire.FOREVER if wait else 0)
        return tuple(job.get(key) for key in keys) if keys else job

    def worker(self, name: str = "work", concurrency=None, **hello) -> wire.Client:
        worker = self.connect(**hello)
        worker.port = worker.open()
        worker.request("register", name=name, port=worker.port, kind="pool", concurrency=concurrency)
        return worker

    def work_off(self, worker: wire.Client, count: int) -> list:
        """Completes that many jobs, and returns their messages."""
        messages = []
        for _ in range(count):
            job = worker.receive()
            messages.append(job.message)
            worker.reply(job, None)
        return messages

    def fail_attempt(self, worker: wire.Client, job: wire.Delivery, text: str = "no luck") -> None:
        worker.reply(job, None, {"message": text})

    def counts(self, name: str = "work") -> tuple[int, int, int]:
        """How many jobs are waiting, running and failed."""
        [row] = [row for row in self.client.rows("queues") if row["name"] == name]
        return row["waiting"], row["running"], row["failed"]

    def wait_for_counts(self, *counts: int, name: str = "work") -> None:
        self.wait_until(lambda: self.counts(name) == counts, f"the counts {counts}")

    def assert_gets_nothing(self, worker: wire.Client) -> None:
        """Asserts that no job has reached the worker, once the disk thread has done all that it had to."""
        for _ in range(2):
            with self.refused("not_found"):
                self.job(2**48)
        worker.request("sync")
        self.assertEqual(list(worker.deliveries), [])


def list_jobs(client: wire.Client, name: str = "work", **params) -> list:
    """The rows of every page of the listing `jobs`."""
    rows, cursor = [], 0
    while cursor is not None:
        page = client.request("jobs", name=name, cursor=cursor, **params)
        rows, cursor = rows + page["rows"], page["next"]
    return rows
