"""The caller's side of a streaming call, as an iterator for each form of the client."""

from __future__ import annotations

import math
from time import monotonic
from typing import Any, AsyncIterator, Generator, Iterator, Optional

from ._connection import CALL, GRACE, READ
from ._errors import Closed, Error, Timeout
from ._loop_runner import LoopRunner
from ._pending import PendingStream
from ._session import Session
from ._thread_runner import ThreadRunner
from ._values import Address
from ._waiting import Operation, seconds, until

_REPORT_READ_AT = 256 * 1024
_END = object()


class Reader:
    """One streaming call, as operations."""

    def __init__(self, session: Session, to: Address, method: Optional[str], params: Any,
                 timeout: Optional[float]) -> None:
        self.session = session
        self.pending = PendingStream()
        self.has_started = False
        self.has_ended = False  # The program has been given the end, or the error.
        self._to, self._method, self._params = to, method, params
        self._timeout = seconds(timeout, math.inf)
        self._last_position = -1
        self._unreported = 0  # The cost of the parts that the program has taken since the last Read frame.

    @property
    def is_open(self) -> bool:
        return bool(self.pending.number) and not self.pending.done

    @property
    def result(self) -> Any:
        if not self.has_ended:
            raise RuntimeError("a stream has a result only after its last part has been read")
        return self.pending.value

    def start(self) -> Operation[None]:
        if self.has_started:
            return
        self.has_started = True
        params, self._params = self._params, None  # So that the stream keeps no descriptor open.
        options: dict[str, Any] = {"stream": True}
        if self._method is not None:
            options["method"] = self._method
        try:
            connection = yield from self.session.require_connection()
            yield from connection.send(CALL, self._to, params, self._timeout, options, stream=self.pending)
        except BaseException:
            self.abandon()
            raise
        if self.pending.error:  # It was cancelled while it waited to be sent.
            connection.cancel(self.pending.number)

    def abandon(self) -> None:
        """Cancels the call if it is still open, and drops the parts that the program has not read."""
        pending = self.pending
        if self.is_open:
            pending.connection.cancel(pending.number)
        if not self.has_ended:
            self.has_started, self._params = True, None
            pending.parts.clear()
            pending.finish(Closed("the stream was cancelled", to=self._to), None)

    def cancel(self) -> Operation[None]:
        yield from ()
        self.abandon()

    def _report_read(self) -> None:
        cost, self._unreported = self._unreported, 0
        if cost and self.is_open:
            self.pending.connection.queue_control(READ, self.pending.number, cost)

    def next(self) -> Operation[Any]:
        """The next part, or _END. An interruption cancels the call."""
        pending = self.pending
        if not self.has_started:
            yield from self.start()
        try:
            while pending.parts or not pending.done:
                if not pending.parts:
                    self._report_read()
                    # A slow reader may come here after the deadline, with the rest still in the socket.
                    if not (yield from until(lambda: pending.parts or pending.done, pending,
                                             max(pending.deadline, monotonic() + GRACE))):
                        raise Timeout(f"the daemon did not end the stream in time: {self._to}")
                    continue
                position, cost, value = pending.parts.popleft()
                if position != self._last_position:
                    self._last_position = position
                    self._unreported += cost
                    if self._unreported >= _REPORT_READ_AT:
                        self._report_read()
                    return value
        except BaseException:
            self.abandon()
            raise
        if pending.error and not self.has_ended:
            self.has_ended = True
            raise self._take_error()
        self.has_ended = True
        return _END

    def _take_error(self) -> Error:
        """Forgets the error, whose traceback would otherwise form a reference cycle."""
        error, self.pending.error = self.pending.error, None
        assert error
        return error


class Stream(Iterator[Any]):
    """The parts of a streaming call. Iterating raises the call's error, if any, after the last part.

    Dropping the stream, or leaving a `with` block on it, cancels the call if it is still open.
    """

    def __init__(self, runner: ThreadRunner, reader: Reader) -> None:
        self._runner, self._reader = runner, reader
        runner.run(reader.start())

    @property
    def result(self) -> Any:
        """The call's reply, once the iteration has ended. It is None if the call has failed."""
        return self._reader.result

    def __next__(self) -> Any:
        if (part := self._runner.run(self._reader.next())) is _END:
            raise StopIteration
        return part

    def cancel(self) -> None:
        """Cancels the call, and drops its unread parts. Iterating then raises `Closed`."""
        self._runner.run(self._reader.cancel())

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._reader.session.inherited:
            self.cancel()

    def __del__(self) -> None:
        if self._reader.is_open:
            self._runner.call_from_finalizer(self._reader.abandon)


class AsyncStream(AsyncIterator[Any]):
    """As `Stream`. The call starts when the stream is first iterated, entered or awaited."""

    def __init__(self, runner: LoopRunner, reader: Reader) -> None:
        self._runner, self._reader = runner, reader

    @property
    def result(self) -> Any:
        return self._reader.result

    async def __anext__(self) -> Any:
        if (part := await self._runner.run(self._reader.next())) is _END:
            raise StopAsyncIteration
        return part

    async def cancel(self) -> None:
        await self._runner.run(self._reader.cancel())

    def __await__(self) -> Generator[Any, None, AsyncStream]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> AsyncStream:
        await self._runner.run(self._reader.start())
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.cancel()

    def __del__(self) -> None:
        if self._reader.is_open and not self._reader.session.inherited:
            self._reader.session.call_soon(self._reader.abandon)
