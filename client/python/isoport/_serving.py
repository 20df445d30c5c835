"""What `serve` does with a handler's outcome, in both clients."""

from __future__ import annotations

import logging
from contextvars import ContextVar
from typing import Any, Callable, Optional

from ._errors import Disconnected, Error, Failed, Invalid, TooLarge
from ._messages import Delivery, Gap
from ._operations import Operations
from ._waiting import Operation

log = logging.getLogger("isoport")
message_in_handler: ContextVar[Delivery] = ContextVar("isoport.handling")

_MAX_ERROR_TEXT = 1000  # In characters. This much fits in a frame, whatever message_size is.


def current_message() -> Delivery:
    """In a handler of `serve`: the message being handled, with its `sender`, `name` and `missed`."""
    try:
        return message_in_handler.get()
    except LookupError:
        raise RuntimeError("current_message() is for a handler that serve() is running") from None


def report_gap(name: str, still_held: bool, gap: Gap, on_gap: Optional[Callable[[Gap], object]]) -> None:
    if on_gap:
        on_gap(gap)
    if not still_held and name in gap.lost_names:
        raise gap.lost_names[name]
    if not on_gap:
        log.warning("reconnected, and serving %r again", name)


def send_outcome(operations: Operations, message: Delivery, result: Any,
                 raised: Optional[BaseException]) -> Operation[None]:
    """Answers a call. Logs an unexpected exception, and any failure that has no caller to report it to."""
    try:
        try:
            if raised is None:
                return (yield from operations.reply(message, result))
            if isinstance(raised, Failed) and message.is_call:
                return (yield from operations.fail(message, raised.message, raised.data))
        except (Invalid, TooLarge) as unsendable:
            raised = unsendable
        log.error("the handler for %r failed", message.name, exc_info=raised)
        text = f"{type(raised).__name__}: {raised}".removesuffix(": ")
        yield from operations.fail(message, text[:_MAX_ERROR_TEXT], None)
    except Disconnected:
        pass  # The call has failed already, and the next receive reports the loss.
    except Error as error:
        log.error("cannot answer a call to %r: %s", message.name, error)
