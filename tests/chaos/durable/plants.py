"""Plants faults in a real journal, to show that the checker would have found them in that very round."""

from typing import Iterator

from durable import checker
from durable.history import History
from durable.journal import Record

Changes = dict[int, list[Record]]  # what replaces the record at each of these places


def plants(records: list[Record]) -> Iterator[tuple[str, Changes]]:
    """Each fault, with the kind of breach that the checker must name."""
    history = History(records)
    confirmed = [job for job in history.jobs.values() if job.confirmations]

    def changed(event, **fields) -> Changes:
        return {event.place: [{**records[event.place], **fields}]}

    # A confirmed post never reaches a worker. It has no id, so no audit could miss it.
    post = next(job for job in confirmed
                if job.sends[0].how == "post" and job.name == job.queue != "payments")
    yield "lost", {event.place: [] for event in post.starts + post.ends}

    # One of the queues that capture a confirmed publish loses it, or forgets its name.
    publish = next(job for job in confirmed if job.name != job.queue)
    yield "lost", {event.place: [] for event in publish.starts + publish.ends}
    yield "wrong name", changed(publish.starts[0], name=publish.queue)

    done, start = next((sighting, start) for job in confirmed for sighting in job.sightings[-1:]
                       for start in job.starts
                       if (sighting.state, sighting.attempts) == ("done", start.attempt))
    yield "lost", changed(done, state="missing")
    yield "rerun", {done.place: [records[done.place], records[start.place]]}

    ledger = history.by_verb["ledger"][-1]
    yield "wrong total", changed(ledger, total=ledger.total + 1)


def undetected(records: list[Record]) -> list[str]:
    """The kinds of the planted faults that the checker overlooks in a journal that it passes."""
    def is_found(kind: str, changes: Changes) -> bool:
        planted = [new for place, old in enumerate(records) for new in changes.get(place, [old])]
        return any(breach.kind == kind for breach in checker.breaches(planted))

    return [kind for kind, changes in plants(records) if not is_found(kind, changes)]
