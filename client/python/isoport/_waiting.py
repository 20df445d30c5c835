"""Waiting, for code that is shared by the blocking and asyncio clients.

An operation is a generator. When it must wait, it yields an `Event` and a deadline. `ThreadRunner` or
`LoopRunner` resumes it once the event has fired or the deadline has passed, and may resume it sooner.
"""

from __future__ import annotations

import math
from time import monotonic
from typing import Callable, Generator, Optional, TypeVar

T = TypeVar("T")

_MAX_SLEEP = 3600.0  # poll and locks overflow on huge timeouts.


class Event:
    __slots__ = ("listeners",)

    def __init__(self) -> None:
        self.listeners: set[Callable[[], None]] = set()

    def fire(self) -> None:
        while self.listeners:
            self.listeners.pop()()


Wait = tuple[Event, float]
Operation = Generator[Wait, None, T]
Extension = Optional[Callable[[], float]]  # Is asked for a later deadline when the deadline has passed.


def until(condition: Callable[[], object], event: Event, deadline: float,
          extend: Extension = None) -> Operation[bool]:
    """Returns False if the deadline came first. The socket is polled once even if it has passed."""
    while not condition():
        yield event, deadline
        if extend and monotonic() >= deadline:
            deadline = extend()
        if monotonic() >= deadline:
            return bool(condition())
    return True


def time_left(deadline: float) -> float:
    return min(max(deadline - monotonic(), 0), _MAX_SLEEP)


def seconds(timeout: Optional[float], default: float) -> float:
    if timeout is None:
        return default
    if not timeout >= 0:
        raise ValueError(f"a timeout is 0 or more seconds, or math.inf for ever, not {timeout!r}")
    return timeout


def milliseconds(timeout: float) -> int:
    """Converts seconds to the protocol's timeout. More than a century counts as for ever, which is -1."""
    return -1 if timeout > 2 ** 32 else math.ceil(timeout * 1000)
