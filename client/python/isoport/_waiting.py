"""How the core waits without knowing who runs it.

An operation is a generator. Where it cannot go on, it yields a signal and a deadline, and the blocking or the
asyncio client resumes it once the signal has fired or the deadline has passed, or sooner.
"""

from __future__ import annotations

import math
from time import monotonic
from typing import Callable, Generator, Optional, TypeVar

T = TypeVar("T")


class Signal:
    __slots__ = ("listeners",)

    def __init__(self) -> None:
        self.listeners: set[Callable[[], None]] = set()

    def fire(self) -> None:
        while self.listeners:
            self.listeners.pop()()


Operation = Generator[tuple[Signal, float], None, T]


def until(condition: Callable[[], object], signal: Signal, deadline: float) -> Operation[bool]:
    """False if the deadline came first. Even a deadline in the past gets one look at the socket."""
    while not condition():
        yield signal, deadline
        if monotonic() >= deadline:
            return bool(condition())
    return True


def seconds(timeout: Optional[float], default: float) -> float:
    if timeout is None:
        return default
    if not timeout >= 0:
        raise ValueError(f"a timeout is 0 or more seconds, or math.inf for ever, not {timeout!r}")
    return timeout


def milliseconds(timeout: float) -> int:
    """As the protocol has it. More than a century counts as for ever."""
    return -1 if timeout > 2 ** 32 else math.ceil(timeout * 1000)
