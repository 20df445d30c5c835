"""The asyncio client. Its methods are those of the blocking one, which documents them."""

from __future__ import annotations

import asyncio
import inspect
import math
import os
import sys
from contextlib import suppress
from functools import partial
from types import FrameType
from typing import Any, AsyncIterator, Callable, Coroutine, Generator, Optional

from ._errors import Error, describe
from ._jobs import Jobs
from ._loop_runner import LoopRunner
from ._messages import STARTED, ConnectionInfo, Delivery, Gap, Inbox
from ._operations import AnyPort, Kind, Operations, PostFlag
from ._retained import Retained, clear_retained, read_retained
from ._serving import Iteration, awaits_answer, send_outcome, message_in_handler, log, report_gap
from ._session import Session
from ._stream import socket_paths
from ._values import Address, Port
from ._waiting import until
from ._work import Consumer

_BATCH_SIZE = 64 * 1024
_DEFAULT_CONCURRENCY = 1000


class AsyncMessage(Delivery):
    """A call may be answered later. So may a job, after `keep`."""

    async def reply(self, value: Any = None) -> None:
        """Answers a call. For a post it sends nothing, and only finishes one that is kept."""
        await self._client._run(self._client._operations.reply(self, value))

    async def fail(self, message: str, data: Any = None) -> None:
        """The caller gets `Failed`, with this message and data. A post becomes a dead letter."""
        await self._client._run(self._client._operations.fail(self, message, data))


class _Iterator(Iteration):
    def __init__(self, client: AsyncClient, caller: Optional[FrameType] = None) -> None:
        super().__init__(client._session, caller)
        self._runner = client._runner

    def __aiter__(self) -> AsyncIterator[AsyncMessage]:
        return self

    async def __anext__(self) -> AsyncMessage:
        session, runner = self._session, self._runner
        consumer = session.work.loops[self._loop] = runner.consumer()
        try:
            message: Optional[AsyncMessage] = await runner.run(session.receive(session.inbox, consumer))
            if message is None:
                raise StopAsyncIteration
            return message
        except BaseException:
            session.end_loop(self._loop)  # The traceback keeps this object alive.
            raise


class _Connecting(Coroutine[Any, Any, "AsyncClient"]):
    """A coroutine that `async with` can also enter."""

    def __init__(self, connecting: Coroutine[Any, Any, AsyncClient]) -> None:
        self._connecting = connecting

    def __await__(self) -> Generator[Any, None, AsyncClient]:
        return self._connecting.__await__()

    def send(self, value: Any) -> Any:
        return self._connecting.send(value)

    def throw(self, *exception: Any) -> Any:
        return self._connecting.throw(*exception)

    def close(self) -> None:
        self._connecting.close()

    async def __aenter__(self) -> AsyncClient:
        self._client = await self._connecting
        return self._client

    async def __aexit__(self, kind: object, raised: Optional[BaseException], traceback: object) -> None:
        await self._client.__aexit__(kind, raised, traceback)


def connect_async(path: Optional[str | os.PathLike[str]] = None, *, name: Optional[str] = None,
                  reconnect: bool = False, wait: float = 0) -> _Connecting:
    """As `connect`, for `await` or `async with`."""
    async def connect() -> AsyncClient:
        client = AsyncClient(socket_paths(path), name, reconnect)
        try:
            await client._run(client._session.connect(wait))
        except BaseException:
            client._session.abort()
            raise
        return client

    return _Connecting(connect())


class AsyncClient:
    """From `connect_async`. For any number of tasks on the loop that made it, which may be cancelled."""

    def __init__(self, paths: list[str], name: Optional[str], reconnect: bool) -> None:
        self._session = Session(paths, name, reconnect, partial(AsyncMessage, _client=self))
        self._operations = Operations(self._session, max_buffered=_BATCH_SIZE)
        self._jobs = Jobs(self._session)
        self._runner = LoopRunner(self._session)
        self._run = self._runner.run
        self._handling: set[Delivery] = set()  # The messages whose handlers are running.
        self._closer: Optional[asyncio.Task[None]] = None  # Closes the client at a handler's request.

    @property
    def info(self) -> ConnectionInfo:
        return self._session.connection.info

    @property
    def connected(self) -> bool:
        return self._session.connected

    async def post(self, to: Address, value: Any = None, *, confirm: bool = True,
                   timeout: Optional[float] = None, bounce: Optional[AnyPort] = None,
                   optional: bool = False) -> None:
        flag: Optional[PostFlag] = "optional" if optional else None
        await self._run(self._operations.post(to, value, confirm, timeout, bounce, flag))

    async def publish(self, name: str, value: Any = None, *, retain: bool = False, confirm: bool = True,
                      timeout: Optional[float] = None, bounce: Optional[AnyPort] = None) -> None:
        flag: PostFlag = "retain" if retain else "publish"
        await self._run(self._operations.post(name, value, confirm, timeout, bounce, flag))

    async def retained(self, pattern: str) -> list[Retained]:
        return await self._run(read_retained(self._session, pattern))

    async def clear_retained(self, pattern: str) -> int:
        return await self._run(clear_retained(self._session, pattern))

    async def flush(self, timeout: Optional[float] = None) -> None:
        await self._run(self._session.flush(timeout))

    async def call(self, to: Address, value: Any = None, *, timeout: Optional[float] = None) -> Any:
        return await self._run(self._operations.call(to, value, timeout))

    async def enqueue(self, name: str, message: Any = None, *, key: Optional[str] = None, delay: float = 0,
                      timeout: Optional[float] = None) -> int:
        return await self._run(self._jobs.enqueue(name, message, key, delay, timeout))

    async def wait_job(self, id: int, timeout: Optional[float] = None) -> Any:
        return await self._run(self._jobs.wait(id, timeout))

    async def cancel_job(self, id: int) -> None:
        await self._run(self._jobs.cancel(id))

    async def job(self, id: int) -> dict[str, Any]:
        return await self._run(self._jobs.describe(id))

    async def receive(self, timeout: Optional[float] = None) -> AsyncMessage:
        message: AsyncMessage = await self._run(self._operations.receive(self._runner.consumer(), timeout))
        return message

    def __aiter__(self) -> AsyncIterator[AsyncMessage]:
        return _Iterator(self, sys._getframe().f_back)

    async def __anext__(self) -> AsyncMessage:
        return await _Iterator(self).__anext__()

    async def serve(self, name: str, handler: Callable[[Any], Any], *, kind: Kind = "single",
                    concurrency: Optional[int] = None,
                    on_gap: Optional[Callable[[Gap], object]] = None) -> None:
        """Each message gets a task, `concurrency` at a time. Closing the client waits for those tasks. If the
        serving ends in any other way, they are cancelled."""
        if concurrency is not None and concurrency < 1:
            raise ValueError(f"concurrency is 1 or more, not {concurrency}")
        loop = object()
        try:
            self._session.work.loops[loop] = Consumer()
            await self._serve(name, handler, kind, concurrency, on_gap)
        finally:
            self._session.end_loop(loop)
        if closer := self._closer:
            self._closer = None
            await closer

    async def _serve(self, name: str, handler: Callable[[Any], Any], kind: Kind, concurrency: Optional[int],
                     on_gap: Optional[Callable[[Gap], object]]) -> None:
        session, inbox, limit = self._session, Inbox(), concurrency or _DEFAULT_CONCURRENCY
        tasks: set[asyncio.Task[None]] = set()
        owned = await self._run(self._operations.open(None, inbox))

        def has_room() -> bool:
            return len(tasks) < limit

        def finished(task: asyncio.Task[None]) -> None:
            if not has_room() or session.closing:
                inbox.changed.fire()
            tasks.discard(task)
            # An exit has left the loop by itself, and asyncio would log it as never retrieved.
            error = None if task.cancelled() else task.exception()
            if error and not isinstance(error, (SystemExit, KeyboardInterrupt)):
                log.error("the handler for %r failed", name, exc_info=error)

        try:
            is_pool = kind == "pool"
            await self._run(self._operations.register(name, owned.port, kind, limit if is_pool else None,
                                                      is_default=is_pool and not concurrency))
            while message := await self._run(session.receive(inbox, None, can_take=has_room)):
                if message.gap:
                    report_gap(name, name in owned.names, message.gap, on_gap)
                else:
                    inbox.unstarted.append(message)
                    task = asyncio.create_task(self._handle_next(handler, inbox))
                    tasks.add(task)
                    task.add_done_callback(finished)
            await self._run(until(lambda: not tasks or session.closed, inbox.changed, math.inf))
        finally:
            for task in tasks:
                task.cancel()
            await self._run(self._operations.stop_serving(owned))
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _handle_next(self, handler: Callable[[Any], Any], inbox: Inbox) -> None:
        """Takes its message only now, so that a task that is cancelled before it runs leaves it unseen."""
        if not inbox.unstarted:  # The port has closed, and the message was returned.
            return
        message = inbox.unstarted.popleft()
        if message.job and message._connection.ended:  # The daemon hands it out again.
            return
        message_in_handler.set(message)
        self._handling.add(message)
        try:
            result, raised = handler(message.value), None
            if inspect.isawaitable(result):
                result = await result
        except Exception as error:
            result, raised = None, error
        except BaseException as error:
            is_cancelled = isinstance(error, asyncio.CancelledError)
            text = "the handler was cancelled" if is_cancelled else describe(error)
            if awaits_answer(message) or message._state == STARTED:
                with suppress(Error):
                    await self._run(self._operations.fail(message, text, None))
            raise
        finally:
            self._handling.discard(message)
        if raised is not None or awaits_answer(message):
            await self._run(send_outcome(self._operations, message, result, raised))
        elif message._state == STARTED:
            self._session.work.finish(message)
            self._runner.schedule_write()

    async def open_port(self, label: Optional[str] = None) -> Port:
        return (await self._run(self._operations.open(label))).port

    async def close_port(self, port: AnyPort) -> None:
        await self._run(self._operations.close_port(port))

    async def register(self, name: str, port: Optional[AnyPort] = None, *, kind: Kind = "single",
                       concurrency: Optional[int] = None) -> Port:
        return await self._run(self._operations.register(name, port, kind, concurrency))

    async def join_pool(self, name: str, port: Optional[AnyPort] = None, *,
                        concurrency: Optional[int] = None) -> Port:
        return await self.register(name, port, kind="pool", concurrency=concurrency)

    async def subscribe(self, name: str, port: Optional[AnyPort] = None) -> Port:
        return await self.register(name, port, kind="topic")

    async def unregister(self, name: str, port: Optional[AnyPort] = None) -> None:
        await self._run(self._operations.unregister(name, port))

    async def lookup(self, name: str, *, wait: float = 0) -> Port:
        return await self._run(self._operations.lookup(name, wait))

    async def watch(self, target: Address, listener: Optional[AnyPort] = None) -> Port:
        return await self._run(self._operations.watch(target, listener))

    async def unwatch(self, port: AnyPort, listener: Optional[AnyPort] = None) -> None:
        await self._run(self._operations.unwatch(port, listener))

    async def request(self, method: str, /, *, timeout: Optional[float] = None, **params: Any) -> Any:
        return await self._run(self._operations.request(method, params, timeout))

    async def listing(self, method: str) -> list[dict[str, Any]]:
        return await self._run(self._operations.listing(method))

    async def close(self, timeout: Optional[float] = None) -> None:
        await self._close(timeout, sys.exc_info()[1])

    async def _close(self, timeout: Optional[float], raised: Optional[BaseException]) -> None:
        session = self._session
        if session.inherited:
            return
        if message_in_handler.get(None) in self._handling:
            # Closing waits for the handler that called this, so another task must do it.
            if not session.closing:
                session.stop_receiving()
                self._closer = asyncio.create_task(self._run(session.close(timeout)))
            return
        handler_timeout = 0 if isinstance(raised, asyncio.CancelledError) else None
        self._runner.end_done_consumers(raised)
        self._runner.notice_cancellation(asyncio.current_task())
        await self._run(session.close(timeout, handler_timeout, self._runner.consumer(), raised))

    async def __aenter__(self) -> AsyncClient:
        return self

    async def __aexit__(self, kind: object, raised: Optional[BaseException], traceback: object) -> None:
        try:
            await self._close(None, raised)
        except Error as error:
            if raised is None:
                raise
            log.error("while closing: %s", error)
