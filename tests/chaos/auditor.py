"""Collects what the daemon itself says about one round's posts: its counters, its events and its log. The
records that it writes are listed in history.py."""

import contextlib
import re
import time
from typing import Any, Callable, Hashable, NamedTuple

import harness
import wire
from stop_case import LAST_LINE

EVENT_LOG_LIMIT = 1000
DEAD_LETTER_LINE = re.compile(r"^isoportd: (\d+) dead letters?\b", re.MULTILINE)
UNREAD_METRIC = re.compile(r"^isoport_retained_unread_total (\d+)$", re.MULTILINE)
UNREAD_LINE = re.compile(r"^isoportd: retained values left unread since the start: (\d+)$", re.MULTILINE)

Event = dict[str, Any]


class Counts(NamedTuple):
    accepted: int
    finished: int
    dead_letters: int


def is_dead_post(event: Event) -> bool:
    return event["event"] == "dead_letter" and not event.get("call")


class Auditor:
    def __init__(self, daemon: harness.Daemon, link: wire.Client, note: Callable[..., None]) -> None:
        self.daemon, self.link, self.note = daemon, link, note
        self.counts_before = self.wait_for_balance()
        self.unread_before = self.read_unread()
        self.polled_at = time.monotonic_ns() // 1000
        self.earlier_rounds = self.latest = self.read_events()
        self.events: dict[Hashable, Event] = {}

    def read_counts(self) -> Counts:
        status = self.link.request("status")
        return Counts(*(status[key] for key in Counts._fields))

    def wait_for_balance(self) -> Counts:
        """Waits until no post is under way. If that never comes, the checker finds the counts unbalanced."""
        def is_balanced() -> bool:
            counts = self.read_counts()  # each is read at its own moment, so they must also stand still
            return counts.accepted == counts.finished + counts.dead_letters and counts == self.read_counts()

        with contextlib.suppress(AssertionError):
            harness.wait_until(is_balanced)
        return self.read_counts()

    def read_events(self) -> dict[Hashable, Event]:
        return {(event["first_time_ns"], event["event"], event.get("port"), event.get("name")): event
                for event in self.link.request("events")}

    def poll_events(self) -> None:
        """A full event log drops the dead letter that was repeated longest ago. So if one is unchanged since
        the last poll, none that came later has been dropped."""
        now, events = time.monotonic_ns() // 1000, self.read_events()
        unchanged = {event["event"] for key, event in events.items() if self.latest.get(key) == event}
        if len(events) == EVENT_LOG_LIMIT and "dead_letter" not in unchanged:
            self.note("gap", self.polled_at)
        self.polled_at, self.latest = now, events
        self.events.update((key, event) for key, event in events.items() if key not in self.earlier_rounds)

    def note_events(self) -> None:
        for event in self.events.values():
            cause = event.get("cause", "")
            if is_dead_post(event):
                letter = wire.decode(event.get("message") or event.get("excerpt") or b"\xc0")
                sender, serial = letter[:2] if isinstance(letter, list) else (0, 0)
                reason = "failed" if "on purpose" in cause else "closed"
                is_value = sender and event["sender"]["id"] != sender  # the daemon sends a retained value
                self.note("dead_value" if is_value else "dead", event["port"],
                          event.get("name", event["port"]), event["count"], reason, sender, serial)
            elif event["event"] == "refused" and cause.endswith("could not take a bounce"):
                self.note("unsent_bounces", event["port"], event["count"])
            elif (event["event"] == "ended" and event["reason"] == "failed" and
                  "rogue" not in event["isolate"]["name"] and "fatally, on purpose" not in cause):
                self.note("broke", event["isolate"]["id"])

    def logged_dead_letters(self) -> int:
        return sum(map(int, DEAD_LETTER_LINE.findall(self.daemon.log)))

    def read_unread(self) -> int:
        return int(UNREAD_METRIC.findall(self.link.request("metrics"))[0])

    def note_totals(self, counts: Counts, unread: int) -> None:
        self.note("counts", *(now - before for now, before in zip(counts, self.counts_before)))
        self.note("logged", self.logged_dead_letters() - self.counts_before.dead_letters)
        self.note("unread", unread - self.unread_before)

    def audit_at_rest(self) -> None:
        counts = self.wait_for_balance()
        self.poll_events()
        self.note_events()
        with contextlib.suppress(AssertionError):  # the log sums up a flood a second later
            harness.wait_until(lambda: self.logged_dead_letters() >= counts.dead_letters)
        self.note_totals(counts, self.read_unread())

    def audit_after_stop(self) -> None:
        """The events end with the last poll. The counters are in the log's last line."""
        self.note_events()
        self.note("gap", self.polled_at)
        if line := LAST_LINE.search(self.daemon.log):
            unread = sum(map(int, UNREAD_LINE.findall(self.daemon.log)))
            self.note_totals(Counts(*map(int, line.groups()[-3:])), unread)
