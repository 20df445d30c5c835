"""A round's journal, sorted by job."""

from collections import defaultdict
from types import SimpleNamespace as Event
from typing import Optional

from durable.journal import Record


class Job:
    """All that is known of one tag."""

    def __init__(self, send: Event) -> None:
        self.tag, self.queue, self.message = send.tag, send.queue, send.job
        self.name = send.name
        self.sends: list[Event] = []
        self.confirmations: list[Event] = []
        self.starts: list[Event] = []
        self.ends: list[Event] = []
        self.sightings: list[Event] = []
        self.ids: set[int] = set()
        self.cancel: Optional[Event] = None
        self.cancelled: Optional[Event] = None

    def __str__(self) -> str:
        return f"job {self.tag} in {self.queue} (id {', '.join(map(str, sorted(self.ids))) or 'unknown'})"


class History:
    """An event is a record, with its `place` in the journal and the number of its `life`."""

    def __init__(self, records: list[Record]) -> None:
        self.by_verb: dict[str, list[Event]] = defaultdict(list)
        self.jobs: dict[str, Job] = {}
        self.jobs_by_id: dict[int, list[Job]] = defaultdict(list)
        self.strays: list[Event] = []  # runs of jobs that nobody sent to that queue
        for place, record in enumerate(records):
            life = len(self.by_verb["boot"]) + (record["verb"] == "boot")
            self.add(Event(**record, place=place, life=life))
        self.rest: Optional[Event] = (self.by_verb["at_rest"] or [None])[0]

    def add(self, event: Event) -> None:
        self.by_verb[event.verb].append(event)
        if event.verb == "send":
            self.jobs.setdefault(event.tag, Job(event)).sends.append(event)
        elif event.verb == "confirmed":
            self.jobs[event.tag].confirmations.append(event)
            self.add_id(self.jobs[event.tag], event.id)
        elif event.verb in ("start", "end"):
            job = self.jobs.get(f"{event.tag}/{event.queue}") or self.jobs.get(event.tag)
            if not job or job.queue != event.queue:
                return self.strays.append(event)
            (job.starts if event.verb == "start" else job.ends).append(event)
            self.add_id(job, event.id)
        elif event.verb == "saw":
            for job in self.jobs_by_id[event.id]:
                job.sightings.append(event)
        elif event.verb in ("cancel", "cancelled"):
            setattr(self.jobs_by_id[event.id][-1], event.verb, event)

    def add_id(self, job: Job, id: Optional[int]) -> None:
        if id is not None and id not in job.ids:
            job.ids.add(id)
            self.jobs_by_id[id].append(job)

    def jobs_in(self, queue: str) -> list[Job]:
        return [job for job in self.jobs.values() if job.queue == queue]
