"""usage: PYTHONPATH=tests/chaos python3 -m durable.checker JOURNAL
Holds a round's journal against the promises of queues and stores. The round need not have ended."""

import itertools
import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import Iterator, NamedTuple

from durable.history import History, Job
from durable.journal import Record, read_records
from durable.queues import ENDED, LONG_DELAY_MS, SETTINGS, STEADY, planned_action

JOB_OVERHEAD = 32  # what a job counts in its queue's `bytes`, beside its message and a captured job's name
ROUNDING_SECONDS = 0.005  # the daemon keeps whole milliseconds


class Breach(NamedTuple):
    kind: str
    text: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.text}"


Breaches = Iterator[Breach]


def successes(job: Job) -> list:
    return [end for end in job.ends if planned_action(job.message, end.attempt) != "fail"]


def is_postponed(job: Job) -> bool:
    return job.message["delay_ms"] == LONG_DELAY_MS


def check_surprises(history: History) -> Breaches:
    for error in history.by_verb["error"]:
        yield Breach("error", error.text)
    for stray in history.strays:
        yield Breach("invented", f"nobody sent {stray.tag} to {stray.queue}, where it ran")
    endings = {ending.life: ending.place for ending in history.by_verb["ending"]}
    for refusal in history.by_verb["refused"]:
        is_stopping = refusal.place > endings.get(refusal.life, refusal.place)
        if not (is_stopping and refusal.code in ("closed", "disconnected")):
            yield Breach("refused", f"{history.jobs[refusal.tag]} was refused with {refusal.code}")


def check_ids(history: History) -> Breaches:
    for id, jobs in history.jobs_by_id.items():
        if len(jobs) > 1:
            yield Breach("id reused", f"{id} is the id of {' and '.join(job.tag for job in jobs)}")
    for job in history.jobs.values():
        if len(job.ids) > 1:
            yield Breach("duplicate", f"{job} has several ids")


def check_survival(history: History, job: Job) -> Breaches:
    if missing := [sighting for sighting in job.sightings if sighting.state == "missing"]:
        yield Breach("lost", f"{job} was confirmed, and in life {missing[0].life} is {missing[0].result}")
    elif history.rest and job.confirmations and job.sends[0].how == "post" and job.queue != "payments":
        is_hopeless = job.queue == "steady" and job.message["plan"].count("fail") >= STEADY["attempts"]
        if not (job.ends if is_hopeless else successes(job)):
            yield Breach("lost", f"{job} was confirmed, and no worker completed it")
    for sighting in job.sightings:
        if history.rest and sighting.place > history.rest.place and sighting.state in ("waiting", "running"):
            if not is_postponed(job):
                yield Breach("stuck", f"{job} is still {sighting.state}")


def check_finality(history: History, job: Job) -> Breaches:
    """Once a job is said to have ended, it stays as it is, and does not run again."""
    if job.cancelled:
        if any(sighting.place > job.cancelled.place and sighting.state not in ("cancelled", "missing")
               for sighting in job.sightings) or any(start.life > job.cancelled.life for start in job.starts):
            yield Breach("revived", f"{job} went on after its cancellation was confirmed")
    ended = next((sighting for sighting in job.sightings if sighting.state in ENDED), None)
    if not ended:
        return
    outcome = ended.state, ended.attempts, ended.result
    for later in job.sightings:
        later_outcome = later.state, later.attempts, later.result
        if later.place > ended.place and later.state != "missing" and later_outcome != outcome:
            yield Breach("revived", f"{job} was {outcome}, and then {later_outcome}")
    # A slow worker may record an attempt after the daemon has given up on it, but not the one that completed.
    last_late_attempt = ended.attempts - (ended.state == "done")
    for start in job.starts:
        if start.place > ended.place and (start.life > ended.life or start.attempt > last_late_attempt):
            yield Breach("rerun", f"{job} began attempt {start.attempt} after it was seen {ended.state}")


def check_outcome(history: History, job: Job) -> Breaches:
    """A job has ended as its workers and its sender made it end."""
    for ended in [sighting for sighting in job.sightings if sighting.state in ENDED][:1]:
        if ended.state == "done":
            action = planned_action(job.message, ended.attempts)
            has_run = job.queue == "payments" or any(end.attempt == ended.attempts for end in successes(job))
            result = None if action == "finish" else [job.tag, ended.attempts]
            is_right = has_run and action != "fail" and ended.result == result
        elif ended.state == "failed":
            is_right = ended.attempts == SETTINGS[job.queue]["attempts"]
        else:
            is_right = bool(job.cancel)
        if not is_right:
            yield Breach("wrong outcome", f"{job} is {ended.state, ended.attempts, ended.result}")


def check_attempts(history: History, job: Job) -> Breaches:
    limit = SETTINGS[job.queue]["attempts"]
    by_life = defaultdict(list)
    for start in job.starts:
        by_life[start.life].append(start.attempt)
    highest = 1
    for life, attempts in by_life.items():
        # An attempt begins only when the failure of the last is on the disk, so no crash takes that back.
        is_right = len(set(attempts)) == len(attempts) and min(attempts) >= highest
        highest = max(attempts)
        is_right &= limit == "forever" or max(attempts) <= limit
        if job.queue == "steady":
            # Only its plan fails an attempt here. A crash repeats the attempt that it interrupts.
            is_right &= attempts == list(range(attempts[0], attempts[0] + len(attempts)))
            is_right &= all(planned_action(job.message, attempt) == "fail" and
                            any(end.attempt == attempt and end.life <= life for end in job.ends)
                            for attempt in range(1, attempts[-1]))
        if not is_right:
            yield Breach("wrong attempts", f"{job} with the plan {job.message['plan']} ran as {attempts}")


def check_name(history: History, job: Job) -> Breaches:
    if names := {start.name for start in job.starts} - {job.name}:
        yield Breach("wrong name", f"{job} was sent to {job.name}, and came as {names}")


def check_delay(history: History, job: Job) -> Breaches:
    slack = ROUNDING_SECONDS + 2 * history.by_verb["boot"][0].clock_error
    if job.starts and job.message["delay_ms"]:
        if job.starts[0].time < job.sends[0].time + job.message["delay_ms"] / 1000 - slack:
            yield Breach("early", f"{job} began before its delay of {job.message['delay_ms']} ms was over")


def check_order(history: History) -> Breaches:
    """A job begins only when the one before it is complete. A crash may take the queue back a few jobs."""
    jobs = sorted((job for job in history.jobs_in("ordered") if job.starts), key=lambda job: min(job.ids))
    for earlier, later in itertools.pairwise(jobs):
        for start in later.starts:
            reruns = [other.attempt for other in earlier.starts if other.life == start.life]
            ends = [end for end in successes(earlier) if end.place < start.place]
            if not any(not reruns or (end.life, end.attempt) == (start.life, max(reruns)) for end in ends):
                yield Breach("disorder", f"{later} began before {earlier} was complete")
        if later.confirmations and later.confirmations[0].place < earlier.sends[0].place:
            yield Breach("disorder", f"{later} was confirmed before {earlier} was sent, and ran after it")
    last_posts = {}
    for job in jobs:
        if job.sends[0].how == "post":
            sender = job.tag.partition(".")[0]
            if job.sends[0].place < last_posts.get(sender, 0):
                yield Breach("disorder", f"{job} ran after a later post of its sender")
            last_posts[sender] = job.sends[0].place


def check_store(history: History) -> Breaches:
    payments = {job.tag: job for job in history.jobs_in("payments")}
    totals = sorted(history.by_verb["total"] + history.by_verb["ledger"], key=lambda event: event.place)
    for earlier, later in itertools.pairwise(totals):
        if later.total < earlier.total:
            yield Breach("wrong total", f"the total fell from {earlier.total} to {later.total}")
    paid_before: set[str] = set()
    for ledger in history.by_verb["ledger"]:
        total = sum(payments[tag].message["amount"] for tag in ledger.paid if tag in payments)
        if ledger.total != total:
            yield Breach("wrong total", f"in life {ledger.life} it is {ledger.total}, and not {total}")
        for tag, times in ledger.paid.items():
            if tag not in payments or times != 1:
                yield Breach("wrong payment", f"{payments.get(tag, tag)} was applied {times} times")
        is_at_rest = bool(history.rest) and ledger.place > history.rest.place
        for tag, job in payments.items():
            states = {sighting.state for sighting in job.sightings if sighting.place < ledger.place}
            is_confirmed_post = job.confirmations and job.sends[0].how == "post"
            if tag in ledger.paid:
                if is_postponed(job) or job.cancelled or (is_at_rest and states and "done" not in states):
                    yield Breach("wrong payment", f"{job} is not done, and was applied")
            elif tag in paid_before or "done" in states or (is_at_rest and is_confirmed_post):
                yield Breach("lost", f"{job} is not in the store in life {ledger.life}")
        paid_before = set(ledger.paid)


def check_counts(history: History) -> Breaches:
    """At rest, a queue's row agrees with its listing, and the listing with what `job` says."""
    for counts in history.by_verb["counts"]:
        held = {row["id"]: row for row in counts.jobs if row["state"] not in ("done", "cancelled")}
        states = Counter(row["state"] for row in held.values())
        expected = {"waiting": states["waiting"], "running": 0, "failed": states["failed"],
                    "bytes": sum(row["bytes"] + len(row["name"] or "") + JOB_OVERHEAD
                                 for row in held.values())}
        if (found := {key: counts.row[key] for key in expected}) != expected:
            yield Breach("wrong counts", f"{counts.queue} has {found}, and its jobs come to {expected}")
        for row in held.values():
            if row["state"] != "failed" and (row["due_ms"] or 0) < LONG_DELAY_MS / 2:
                yield Breach("stuck", f"job {row['id']} in {counts.queue} is still {row['state']}")
        for job in history.jobs_in(counts.queue):
            for sighting in [sighting for sighting in job.sightings if sighting.life == counts.life][-1:]:
                listed = held[sighting.id]["state"] if sighting.id in held else None
                if listed != (sighting.state if sighting.state in ("waiting", "running", "failed") else None):
                    yield Breach("wrong counts", f"{job} is {sighting.state}, and listed as {listed}")


def breaches(records: list[Record]) -> Breaches:
    history = History(records)
    for job in history.jobs.values():
        for check_job in (check_survival, check_finality, check_outcome, check_attempts, check_name,
                          check_delay):
            yield from check_job(history, job)
    for check in check_ids, check_order, check_store, check_counts, check_surprises:
        yield from check(history)


def summary(found: list[Breach]) -> str:
    """The number of each kind, and the first few of each."""
    kinds = Counter(breach.kind for breach in found)
    samples = [str(breach) for kind in kinds for breach in [each for each in found if each.kind == kind][:4]]
    return "\n".join([f"{len(found)} breaches: {dict(kinds)}", *samples])


if __name__ == "__main__":
    all_breaches = list(breaches(read_records(Path(sys.argv[1]))))
    print(*all_breaches or ["no breach"], sep="\n")
    sys.exit(bool(all_breaches))
