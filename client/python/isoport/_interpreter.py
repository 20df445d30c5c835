"""What a client must know of the interpreter: whether a signal handler is running, and when it exits."""

from __future__ import annotations

import atexit
import inspect
import sys
import weakref
from time import monotonic, sleep
from typing import Optional, Protocol

from ._connection import GRACE
from ._session import Session


def in_signal_handler() -> bool:
    """Python has no such query. But a signal handler is given the frame that it interrupted, which is also
    the frame below its own."""
    frame = inspect.currentframe()
    while frame and frame.f_back:
        names, rest, _, values = inspect.getargvalues(frame)
        arguments = [values.get(name) for name in names]
        if rest and isinstance(values.get(rest), tuple):
            arguments += values[rest]
        if any(argument is frame.f_back for argument in arguments):
            return True
        frame = frame.f_back
    return False


def leave_at_exit(session: Session) -> None:
    """The connection stays open, for later exit handlers, and so that no daemon thread wakes to an error."""
    session.leave()
    deadline = monotonic() + GRACE
    while (active := session.active) and active.stream.output and monotonic() < deadline:
        if not session.write():
            sleep(0.001)


class ExitListener(Protocol):
    def on_exit(self, uncaught: Optional[BaseException]) -> None:
        """Runs when the interpreter exits. `uncaught` is the exception that has ended the program."""


exit_listeners: weakref.WeakSet[ExitListener] = weakref.WeakSet()


@atexit.register
def _on_exit() -> None:
    is_interactive = hasattr(sys, "ps1")
    for listener in list(exit_listeners):
        listener.on_exit(None if is_interactive else getattr(sys, "last_value", None))
