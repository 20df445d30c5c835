"""What a callee can do with a call before it answers: emit parts, and ask about cancellation and caller."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, Optional

from ._connection import BEGIN, Encoded
from ._errors import Closed, Disconnected, Error, Invalid
from ._incoming import part_cost
from ._messages import Delivery
from ._operations import Operations
from ._session import Session
from ._waiting import Operation, until


class Caller(NamedTuple):
    """The account that made a call, as the daemon knows it."""
    uid: int
    gid: Optional[int]  # None if it is unmapped in the daemon's user namespace.
    groups: list[int]


def _cost(part: Encoded) -> int:
    return part_cost(len(part[0]), len(part[1]))


class Callee:
    def __init__(self, session: Session, operations: Operations) -> None:
        self._session = session
        self._operations = operations

    def cancellation(self, message: Delivery) -> Optional[Error]:
        """The error that `emit` raises if nobody waits for the call's answer any more, or else None.

        A closing client abandons a stream only here. So a handler that ends without asking still answers.
        """
        if not (call := message._incoming):
            return None
        if call.is_cancelled:
            return Closed(f"the {'job' if message.job else 'call'} was cancelled")
        if call.is_stream and self._session.closing:
            call.is_abandoned = True
            return Closed("the stream has ended, since the client is closing")
        if message._connection.ended:
            return Disconnected(message._connection.ended)
        return None

    def is_cancelled(self, message: Delivery) -> Operation[bool]:
        yield from ()
        self._session.poll()
        return self.cancellation(message) is not None

    def wait_cancelled(self, message: Delivery) -> Operation[None]:
        if not (call := message._incoming):
            raise Invalid("a post cannot be cancelled")
        yield from until(lambda: self.cancellation(message), call.changed, math.inf)

    def caller(self, message: Delivery) -> Operation[Caller]:
        if not message.is_call:
            raise Invalid("only a call has a caller to ask about: for a post, use its sender")
        account = yield from message._connection.request("caller", {"call": message._call})
        return Caller(account["uid"], account["gid"], account["groups"])

    # Parts

    def check_can_emit(self, message: Delivery) -> None:
        if not (call := message._incoming):
            raise Invalid("cannot emit a part for a post")
        if not message.job:
            if not message.takes_parts:
                cause = (f"the method {message.method!r} is not declared to stream" if message.method else
                         "the caller did not ask for a stream")
                raise Invalid(f"cannot emit a part, since {cause}")
            call.is_stream = True
        if error := self.cancellation(message):
            call.is_interruptible = False
            try:
                raise error
            finally:
                del error  # Or the traceback would form a reference cycle, which holds the message.
        if call.is_answered:
            raise Invalid("cannot emit a part, since the call is answered already")

    def begin(self, message: Delivery) -> Operation[None]:
        """Tells the daemon that a call is a stream, unless the interface has. That lifts its timeout."""
        self.check_can_emit(message)
        if not message.method and not message.job:
            message._connection.queue_control(BEGIN, message._call)
            message._connection.write()
        yield from ()

    def encode_part(self, message: Delivery, value: Any) -> Encoded:
        self._session.poll_if_stale()
        self.check_can_emit(message)
        part: Encoded = message._connection.encode_message(value)
        return part

    def must_wait(self, message: Delivery, part: Encoded) -> bool:
        """Whether the caller must read more before `send_part` can succeed or fail."""
        call = message._incoming
        assert call
        return not (call.has_room(_cost(part)) or call.is_answered or self.cancellation(message))

    def send_part(self, message: Delivery, part: Encoded) -> Operation[None]:
        self.check_can_emit(message)
        assert message._incoming
        message._connection.queue_part(message._call, part)
        if not message.job:  # A job's parts count as read at once.
            message._incoming.emitted += _cost(part)
        yield from self._operations.write_out(message._connection)

    def emit(self, message: Delivery, value: Any) -> Operation[None]:
        part = self.encode_part(message, value)
        assert message._incoming
        if self.must_wait(message, part):
            yield from until(lambda: not self.must_wait(message, part), message._incoming.changed, math.inf)
        yield from self.send_part(message, part)
