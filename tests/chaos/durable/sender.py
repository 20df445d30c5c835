"""A sender. It lasts for a whole round, and connects anew in each life of the daemon."""

import itertools
import random
import time
from typing import NamedTuple, Optional

import wire
from durable.journal import Journal
from durable.queues import CAPTURED, LONG_DELAY_MS, SETTINGS

# A post has no id, so only a worker can show that it survived. In `timed` it could fail before any saw it.
POST_QUEUES = ("plain", "steady", "ordered", "payments")
# In the others, a cancellation would blur the exact rules for attempts and order.
CANCEL_QUEUES = ("plain", "timed", "payments")
LARGEST_PADDING = 6000  # more than a page of the database


class Job(NamedTuple):
    queue: str
    message: dict
    key: Optional[str] = None
    published_to: Optional[str] = None

    @property
    def tags(self) -> dict[str, str]:
        """The journal's tag for each queue that is to store the job."""
        if not self.published_to:
            return {self.queue: self.message["tag"]}
        return {queue: f"{self.message['tag']}/{queue}" for queue in CAPTURED[self.published_to]}


def note_job(journal: Journal, id: int, result: wire.Result) -> Optional[str]:
    """Records an answer to `job`, and returns the job's state."""
    job = result.value or {"state": "missing", "attempts": 0, "result": result.error}
    journal.note("saw", id=id, state=job["state"], attempts=job["attempts"], result=job.get("result"))
    return job["state"]


class Sender:
    def __init__(self, name: str, journal: Journal, only_publishes: bool = False) -> None:
        self.journal, self.only_publishes = journal, only_publishes
        self.tags = (f"{name}.{serial}" for serial in itertools.count(1))
        self.unconfirmed: dict[str, Job] = {}  # by key
        self.keyed: list[Job] = []
        self.ids: list[int] = []

    def new_job(self, queue: str, is_keyed: bool = False, delay_ms: int = 0) -> Job:
        tag = next(self.tags)
        mishaps = ("fail", "hang") if "timeout" in SETTINGS[queue] else ("fail",)
        plan = self.random.choices(mishaps, k=self.random.choices(range(4), (80, 12, 4, 4))[0])
        padding = " " * self.random.choice((0, 0, 0, self.random.randrange(LARGEST_PADDING)))
        message = {"tag": tag, "plan": [*plan, self.random.choice(("reply", "reply", "finish"))],
                   "work_ms": self.random.choice((0, 0, 1, 3 if queue == "ordered" else 15)), "hang_ms": 130,
                   "delay_ms": delay_ms, "amount": self.random.randrange(1, 10 ** 6), "padding": padding}
        return Job(queue, message, tag if is_keyed else None)

    def new_post(self) -> tuple[Job, str, Optional[dict]]:
        """A post to a queue or a publish that queues capture, with its address and its options."""
        if not self.only_publishes and self.random.random() < 0.7:
            job = self.new_job(self.random.choice(POST_QUEUES))
            return job, job.queue, None
        name = self.random.choice(list(CAPTURED))
        job = self.new_job(CAPTURED[name][-1])._replace(published_to=name)
        return job, name, {self.random.choice(("publish", "retain")): True}

    def note_send(self, job: Job, how: str) -> None:
        for queue, tag in job.tags.items():
            self.journal.note("send", tag=tag, queue=queue, name=job.published_to or queue, how=how,
                              key=job.key, job={**job.message, "padding": len(job.message["padding"])})

    def note_answer(self, job: Job, result: wire.Result) -> None:
        for tag in job.tags.values():
            if result.error:
                self.journal.note("refused", tag=tag, code=result.code)
            else:
                self.journal.note("confirmed", tag=tag, id=result.value)

    def enqueue_all(self, jobs: list[Job]) -> None:
        requests = []
        for job in jobs:
            self.note_send(job, "enqueue")
            if job.key:
                self.unconfirmed[job.key] = job
            requests.append(self.link.start_request("enqueue", name=job.queue, message=job.message,
                                                    key=job.key, delay_ms=job.message["delay_ms"]))
        for job, request in zip(jobs, requests):
            self.note_answer(job, result := self.link.result(request))
            if not result.error:
                self.ids.append(result.value)
                if self.unconfirmed.pop(job.key, None):
                    self.keyed.append(job)

    # The operations

    def post(self) -> None:
        job, name, options = self.new_post()
        self.note_send(job, "post")
        self.note_answer(job, self.link.result(self.link.start_post(name, job.message, **options or {})))

    def stream_and_flush(self) -> None:
        posts = [self.new_post() for _ in range(self.random.randint(1, 8))]
        for job, name, options in posts:
            self.note_send(job, "post")
            self.link.send(wire.POST, 0, name, options, job.message)
        flush = self.link.result(self.link.start_request("sync"))
        refusals = self.link.results.pop(0, [])
        for job, _, _ in posts:
            self.note_answer(job, refusals[0] if refusals else flush)

    def enqueue(self) -> None:
        jobs = []
        for queue in self.random.choices(list(SETTINGS), k=self.random.choice((1, 1, 2, 6))):
            delay_ms = self.random.choices((0, 20, 300, LONG_DELAY_MS), (80, 8, 8, 4))[0]
            is_keyed = self.random.random() < 0.6
            jobs.append(self.new_job(queue, is_keyed, 0 if queue == "ordered" else delay_ms))
        if jobs[0].key and self.random.random() < 0.2:
            jobs.append(jobs[0])  # a repeat that comes before the first is on the disk
        self.enqueue_all(jobs)

    def repeat_key(self) -> None:
        if self.keyed:
            self.enqueue_all([self.random.choice(self.keyed)])

    def wait_for_job(self) -> None:
        if self.ids:
            id, wait_ms = self.random.choice(self.ids[-4:]), self.random.choice((0, 30))
            result = self.link.result(self.link.start_request("job", id=id, wait_ms=wait_ms))
            if result.code not in ("timeout", "closed", "disconnected"):
                note_job(self.journal, id, result)

    def cancel(self) -> None:
        job = self.new_job(self.random.choice(CANCEL_QUEUES), delay_ms=self.random.choice((0, 0, 0, 300)))
        known = len(self.ids)
        self.enqueue_all([job])
        for id in self.ids[known:]:
            self.journal.note("cancel", id=id)
            result = self.link.result(self.link.start_request("job_cancel", id=id))
            if not result.error:
                self.journal.note("cancelled", id=id)
            elif result.code not in ("invalid", "closed", "disconnected"):  # `invalid`: the job has ended
                self.journal.note("error", text=f"job_cancel {id}: {result.error}")

    def run(self, link: wire.Client, seed: float, sends_new_jobs: bool) -> None:
        """Repeats the keys that had no answer. Then it sends until the connection ends, if it is to."""
        self.link, self.random = link, random.Random(seed)
        self.enqueue_all(list(self.unconfirmed.values()))
        operations = {self.post: 15, self.stream_and_flush: 10, self.enqueue: 35, self.repeat_key: 8,
                      self.wait_for_job: 22, self.cancel: 10}
        if self.only_publishes:  # so that nothing else holds it up while the disk is stalled
            operations = {self.post: 9, self.stream_and_flush: 1}
        while sends_new_jobs:
            self.random.choices(list(operations), list(operations.values()))[0]()
            time.sleep(self.random.uniform(0, 0.015))
