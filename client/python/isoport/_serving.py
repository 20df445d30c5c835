"""What the receiving loops of both clients share: `serve` and iteration."""

from __future__ import annotations

import logging
import sys
from contextvars import ContextVar
from types import FrameType
from typing import Any, Callable, Optional

from ._errors import Closed, Disconnected, Error, Failed, Invalid, Limit, TooLarge, exception_text
from ._interpreter import code_of_starting_loop, is_unwinding
from ._messages import STARTED, Delivery, Gap
from ._operations import Operations
from ._session import Session
from ._waiting import Operation

DEFAULT_CONCURRENCY = 1000  # For a `serve` that handles messages side by side.

log = logging.getLogger("isoport")
message_in_handler: ContextVar[Delivery] = ContextVar("isoport.handling")


def current_message() -> Delivery:
    """In a handler of `serve`: the message being handled, with its `sender`, `name`, `job` and so on."""
    try:
        return message_in_handler.get()
    except LookupError:
        raise RuntimeError("current_message() is for a handler that serve() is running") from None


class Iteration:
    """One `for` loop over a client. The loop drops this object however it ends, so `close` can wait for it.

    A generator would keep its last message alive, so a dropped call would not fail.
    """

    def __init__(self, session: Session, caller: Optional[FrameType] = None) -> None:
        self._session = session
        self._loop = object()
        self._code = code_of_starting_loop(caller) if caller else None

    def __del__(self) -> None:
        if self._code and (consumer := self._session.work.loops.get(self._loop)):
            frame = sys._getframe().f_back
            if frame and frame.f_code is self._code and is_unwinding(frame):
                consumer.interrupt_job("an exception ended the worker's loop")
        self._session.end_loop(self._loop)


def report_gap(name: str, still_held: bool, gap: Gap, on_gap: Optional[Callable[[Gap], object]]) -> None:
    if on_gap:
        on_gap(gap)
    if not still_held and name in gap.lost_names:
        raise gap.lost_names[name]
    if not on_gap:
        log.warning("reconnected, and serving %r again", name)


def awaits_answer(message: Delivery) -> bool:
    """Whether a handler's end must answer the message. It must not if the handler has kept its job."""
    return message._state == STARTED if message.job else message._call != 0


def _reply_to_posted_job(operations: Operations, message: Delivery, result: Any) -> Operation[None]:
    try:
        yield from operations.reply(message, result)
    except (Invalid, TooLarge):
        # A handler may return anything for a post, and its work must not be repeated.
        yield from operations.reply(message, None)


def _is_cancellation(message: Delivery, raised: BaseException) -> bool:
    """Whether the handler has only let through what `emit` raises once its call has ended."""
    call = message._incoming
    return bool(call and isinstance(raised, (Closed, Disconnected)) and
                (call.is_cancelled or call.is_abandoned or (call.is_stream and message._connection.ended)))


def _log_and_fail(operations: Operations, message: Delivery, raised: BaseException) -> Operation[None]:
    log.error("the handler for %r failed%s", message.name, f" in {message.method}" if message.method else "",
              exc_info=raised)
    yield from operations.fail(message, exception_text(raised), None, None)


def send_outcome(operations: Operations, message: Delivery, result: Any,
                 raised: Optional[BaseException]) -> Operation[None]:
    """Answers a call, or fails a post. Logs an unexpected exception, and any failure that has no caller."""
    try:
        try:
            if raised is None and message._is_posted:
                return (yield from _reply_to_posted_job(operations, message, result))
            if raised is None:
                return (yield from operations.reply(message, result))
            if isinstance(raised, Failed) and message.is_call:
                return (yield from operations.fail(message, raised.message, raised.data, raised.name))
        except (Invalid, TooLarge, Limit) as unsendable:
            return (yield from _log_and_fail(operations, message, unsendable))
        if _is_cancellation(message, raised):
            yield from operations.fail(message, str(raised), None, None)
        else:
            yield from _log_and_fail(operations, message, raised)
    except Disconnected:
        pass  # The call has failed already, and the next receive reports the loss.
    except Error as error:
        log.error("cannot answer a call to %r: %s", message.name, error)
