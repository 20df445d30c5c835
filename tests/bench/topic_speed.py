"""Measures publishing: to many subscribers, beside many patterns, and of retained values."""

from collections.abc import Callable

import overload
from links import Link
from measure import Connect
from rig import Rig
from table import Sample


def run_topics(rig: Rig, link: Link, mode: str, *numbers: int) -> float:
    """Returns the seconds that it took."""
    return float(rig.run(rig.program(f"topics-{link.program}"), link.address, mode, *numbers))


def fan_out(rig: Rig, connect: Connect, count: int, subscribers: int) -> Sample:
    """Millions of deliveries a second."""
    count, subscribers = rig.scaled(count), max(2, rig.scaled(subscribers))
    return Sample(count * subscribers / run_topics(rig, connect(rig), "fan_out", count, subscribers) / 1e6)


def beside_patterns(rig: Rig, connect: Connect, count: int, patterns: int) -> Sample:
    """The microseconds for each publish."""
    count = rig.scaled(count)
    return Sample(run_topics(rig, connect(rig), "patterns", count, rig.scaled(patterns)) / count * 1e6)


def prepare_snapshot(rig: Rig, link: Link, count: int) -> Callable[[], float]:
    """Retains the values. The result subscribes, and returns the seconds until it had them all."""
    run_topics(rig, link, "retain", rig.scaled(count))
    return lambda: run_topics(rig, link, "snapshot", rig.scaled(count))


def snapshot_time(rig: Rig, connect: Connect, count: int) -> Sample:
    """Milliseconds."""
    return Sample(prepare_snapshot(rig, connect(rig), count)() * 1e3)


def call_beside_snapshot(rig: Rig, count: int) -> Sample:
    return overload.longest_call_during(rig, prepare_snapshot(rig, overload.start_daemon(rig), count))
