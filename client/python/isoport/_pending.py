"""What a connection expects from the daemon: results, the parts of streams, and refusals of posts."""

from __future__ import annotations

import math
from collections import deque
from time import monotonic
from typing import Any, Callable, Optional

from ._errors import Error, Timeout
from ._waiting import Event, Extension, Operation, until


class Pending(Event):
    """An expected result. It outlives a waiter that gives up, and ids never repeat, so replies never mix."""
    __slots__ = ("done", "error", "value", "position", "on_success", "is_post")

    def __init__(self, position: int, on_success: Optional[Callable[[], None]]) -> None:
        self.listeners = set()
        self.done = False
        self.error: Optional[Error] = None
        self.value: Any = None
        self.position = position
        self.on_success = on_success
        self.is_post = False

    def finish(self, error: Optional[Error], value: Any) -> None:
        self.error, self.value, self.done = error, value, True
        if self.on_success and not error:
            self.on_success()
        if self.listeners:
            self.fire()

    def wait(self, deadline: float, what: object, extend: Extension = None) -> Operation[Any]:
        if not self.done and monotonic() < deadline:
            yield self, deadline  # Most results come with the first wake-up, which so needs no `until`.
        if not self.done and not (yield from until(lambda: self.done, self, deadline, extend)):
            raise Timeout(f"the daemon did not answer in time: {what}")
        if self.error:
            raise self.error
        return self.value


class PendingStream(Pending):
    """The result of a streaming call, and the parts that have come ahead of it. `Connection.send` sets
    `connection`, `number` and `deadline`."""

    def __init__(self) -> None:
        super().__init__(0, None)
        self.connection: Any = None
        self.number = 0
        self.deadline = math.inf
        # Each part's position in the transport, its cost and its value. An interrupted read can add a part
        # twice, so the reader skips a position that it has seen.
        self.parts: deque[tuple[int, int, Any]] = deque()


class PostFailures:
    """The failures of streamed posts that the next flush must raise."""

    def __init__(self) -> None:
        self.first: Optional[Error] = None

    def add(self, error: Error, count: int) -> None:
        self.first = self.first or error
        self.first.failed_posts += count

    def report(self) -> None:
        error, self.first = self.first, None
        if error:
            if error.failed_posts > 1:
                error.message += f" ({error.failed_posts} streamed posts failed in all)"
                error.args = (error.message,)
            raise error
