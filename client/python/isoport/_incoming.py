"""The state of a call that was delivered to this client, from its arrival until its answer."""

from __future__ import annotations

from typing import Callable, Optional

from ._waiting import Event

_STREAM_WINDOW = 1024 * 1024


def part_cost(size: int, descriptors: int) -> int:
    """What a part of `size` bytes of msgpack takes of its stream's window. The protocol fixes this."""
    return size + 128 + descriptors * 8192


class IncomingCall:
    """The defaults are class attributes, since most calls change few of them."""

    is_cancelled = False
    is_answered = False
    is_stream = False  # It has emitted a part, or its handler is a streaming one.
    # The client has cut the stream short, and sends no answer. Closing the port then ends the call `closed`.
    is_abandoned = False
    # A cancellation is to cancel its handler's task. That ends once the handler has had an exception for it.
    is_interruptible = False
    start_position = 0  # Where its Start frame ends in the output, once that is queued.
    emitted = 0  # The cost of all parts so far.
    on_change: Optional[Callable[[], None]] = None
    _read = (-1, 0)  # The position of the latest Read frame, and the sum of all of them.
    _changed: Optional[Event] = None

    @property
    def changed(self) -> Event:
        """Fires when the caller has read parts, or the call has ended."""
        if not self._changed:
            self._changed = Event()
        return self._changed

    def notify(self) -> None:
        if self._changed:
            self._changed.fire()
        if self.on_change:
            self.on_change()

    def add_read(self, position: int, cost: int) -> None:
        """Ignores a repeat of the frame at `position`."""
        last_position, total = self._read
        if position != last_position:
            self._read = (position, total + cost)
        self.notify()

    def has_room(self, cost: int) -> bool:
        unread = self.emitted - self._read[1]
        return unread <= 0 or unread + cost <= _STREAM_WINDOW
