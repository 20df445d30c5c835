"""What a client must know of the interpreter: whether a signal handler is running, and how threads and the
program end."""

from __future__ import annotations

import atexit
import dis
import inspect
import sys
import threading
import weakref
from time import monotonic, sleep
from types import CodeType, FrameType
from typing import Optional, Protocol

from ._connection import GRACE
from ._session import Session


def _stack() -> list[FrameType]:
    """The frames below the caller's, the outermost first. A caller that held its own frame would make a
    reference cycle, which keeps the locals of all these frames alive."""
    frames = [sys._getframe(2)]
    while below := frames[-1].f_back:
        frames.append(below)
    return frames[::-1]


def in_signal_handler() -> bool:
    """Python has no such query. But a signal handler is given the frame that it interrupted, which is also
    the frame below its own."""
    for frame in _stack()[1:]:
        names, rest, _, values = inspect.getargvalues(frame)
        arguments = [values.get(name) for name in names]
        if rest and isinstance(values.get(rest), tuple):
            arguments += values[rest]
        if any(argument is frame.f_back for argument in arguments):
            return True
    return False


def has_returned(frame: FrameType) -> bool:
    """For a frame that has ended: False if an exception ended it. Only the frame's last instruction tells,
    since no hook sees `sys.exit`, and a program may replace the hooks that see other exceptions."""
    return dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN")


def code_of_starting_loop(frame: FrameType) -> Optional[CodeType]:
    """The frame's code, if the frame is starting a `for` or `async for` statement, which alone will hold the
    iterator. A generator does not count, since it cannot tell its caller's `break` from an exception."""
    code = frame.f_code
    if code.co_flags & (inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR):
        return None
    names = [dis.opname[opcode] for opcode in code.co_code[frame.f_lasti:frame.f_lasti + 8:2]]
    first, second, *_ = (*(name for name in names if name != "EXTENDED_ARG"), "", "")
    is_loop = first in ("GET_ITER", "GET_AITER") and second in ("FOR_ITER", "GET_ANEXT", "SETUP_FINALLY")
    return code if is_loop else None


def is_unwinding(frame: FrameType) -> bool:
    """For a frame that is dropping a loop's iterator: True if an exception has ended the loop. `break` and
    `return` drop it with an instruction of their own, and no hook sees an exception that is then caught."""
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] not in ("POP_TOP", "POP_ITER")


def thread_run_frame() -> Optional[FrameType]:
    """The frame of this thread's `Thread.run`, or None if `threading` did not start the thread."""
    frames = _stack()
    is_thread = [frame.f_code.co_name for frame in frames[:2]] == ["_bootstrap", "_bootstrap_inner"]
    return frames[2] if is_thread else None


# The frame of the program's main module. It is unknown if another thread imports this package.
_main_frame = next((frame for frame in _stack() if frame.f_code.co_name == "<module>"
                    and frame.f_globals.get("__name__") == "__main__"), None)


def exit_exception() -> Optional[BaseException]:
    """In an `atexit` handler, the exception that has ended the program, if any did. Elsewhere, None."""
    main = threading.main_thread()
    if main.is_alive() or threading.current_thread() is not main or hasattr(sys, "ps1"):
        return None
    uncaught: Optional[BaseException] = getattr(sys, "last_value", None)
    if not _main_frame:
        return uncaught
    if has_returned(_main_frame):
        return None
    return uncaught or SystemExit("the program exited without closing the client or finishing the post")


def leave_at_exit(session: Session) -> None:
    """The connection stays open, for later exit handlers, and so that no daemon thread wakes to an error."""
    session.leave()
    deadline = monotonic() + GRACE
    while (active := session.active) and active.transport.output and monotonic() < deadline:
        if not session.write():
            sleep(0.001)


class ExitListener(Protocol):
    def on_exit(self, uncaught: Optional[BaseException]) -> None:
        """Runs when the interpreter exits. `uncaught` is the exception that has ended the program."""


exit_listeners: weakref.WeakSet[ExitListener] = weakref.WeakSet()


@atexit.register
def _on_exit() -> None:
    global _main_frame
    uncaught = exit_exception()
    _main_frame = None  # Or it would delay the finalizers of the program's globals.
    for listener in list(exit_listeners):
        listener.on_exit(uncaught)
