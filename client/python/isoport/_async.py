"""The asyncio client. Its methods are those of the blocking one, which documents them."""

from __future__ import annotations

import asyncio
import os
import sys
from types import FrameType
from typing import Any, AsyncIterator, Callable, Coroutine, Generator, Optional

from ._async_server import AsyncServer
from ._callee import Callee, Caller
from ._errors import Error
from ._interface import prepare_handler
from ._jobs import Jobs
from ._loop_runner import LoopRunner
from ._messages import ConnectionInfo, Delivery, Gap
from ._operations import AnyPort, Kind, Operations, PostFlag
from ._proxies import AsyncProxy
from ._retained import Retained, clear_retained, read_retained
from ._serving import DEFAULT_CONCURRENCY, Iteration, log, message_in_handler, report_gap
from ._session import Session
from ._streams import AsyncStream, Reader
from ._transport import socket_paths
from ._values import Address, Port
from ._work import Consumer

_BATCH_SIZE = 64 * 1024


class AsyncMessage(Delivery):
    """A call may be answered later. So may a job, after `keep`."""

    async def reply(self, value: Any = None) -> None:
        """Answers a call. For a post it sends nothing, and only finishes one that is kept."""
        await self._client._run(self._client._operations.reply(self, value))

    async def fail(self, message: str, data: Any = None, *, name: Optional[str] = None) -> None:
        """The caller gets `Failed`, with this message, data and name. A post becomes a dead letter."""
        await self._client._run(self._client._operations.fail(self, message, data, name))

    async def emit(self, part: Any) -> None:
        await self._client._run(self._client._callee.emit(self, part))
        await self._client._runner.give_way()

    async def caller(self) -> Caller:
        caller: Caller = await self._client._run(self._client._callee.caller(self))
        return caller

    async def wait_cancelled(self) -> None:
        """Returns once `is_cancelled` is true."""
        await self._client._run(self._client._callee.wait_cancelled(self))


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
                  reconnect: bool = False, wait: float = 0, descriptors: bool = False) -> _Connecting:
    """As `connect`, for `await` or `async with`."""
    async def connect() -> AsyncClient:
        client = AsyncClient(socket_paths(path), name, reconnect, descriptors)
        try:
            await client._run(client._session.connect(wait))
        except BaseException:
            client._session.abort()
            raise
        return client

    return _Connecting(connect())


class AsyncClient:
    """From `connect_async`. For any number of tasks on the loop that made it, which may be cancelled."""

    def __init__(self, paths: list[str], name: Optional[str], reconnect: bool, descriptors: bool) -> None:
        self._session = Session(paths, name, reconnect, descriptors, AsyncMessage, self)
        self._operations = Operations(self._session, max_buffered=_BATCH_SIZE)
        self._callee = Callee(self._session, self._operations)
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

    async def call_method(self, to: Address, method: str, params: Optional[dict[str, Any]] = None, *,
                          timeout: Optional[float] = None) -> Any:
        return await self._run(self._operations.call(to, params, timeout, method))

    async def post_method(self, to: Address, method: str, params: Optional[dict[str, Any]] = None, *,
                          confirm: bool = True, timeout: Optional[float] = None,
                          bounce: Optional[AnyPort] = None) -> None:
        await self._run(self._operations.post(to, params, confirm, timeout, bounce, None, method))

    def stream(self, to: Address, method: Optional[str] = None, params: Any = None, *,
               timeout: Optional[float] = None) -> AsyncStream:
        return AsyncStream(self._runner, Reader(self._session, to, method, params, timeout))

    def proxy(self, to: Address, *, timeout: Optional[float] = None) -> AsyncProxy:
        return AsyncProxy(self, to, timeout)

    async def describe(self, to: Address, *, timeout: Optional[float] = None) -> Optional[dict[str, Any]]:
        return await self._run(self._operations.describe(to, timeout))

    def _is_cancelled(self, message: Delivery) -> bool:
        self._runner.poll()
        return self._callee.cancellation(message) is not None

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

    async def serve(self, name: str, handler: object, *, kind: Kind = "single",
                    concurrency: Optional[int] = None,
                    on_gap: Optional[Callable[[Gap], object]] = None) -> None:
        """Each message gets a task, `concurrency` at a time. Closing the client waits for those tasks. If the
        serving ends in any other way, they are cancelled."""
        if concurrency is not None and concurrency < 1:
            raise ValueError(f"concurrency is 1 or more, not {concurrency}")
        function, interface = prepare_handler(handler, True, self._session.accepts_descriptors)
        loop = object()
        try:
            self._session.work.loops[loop] = Consumer()
            await self._serve(name, function, interface, kind, concurrency, on_gap)
        finally:
            self._session.end_loop(loop)
        if closer := self._closer:
            self._closer = None
            await closer

    async def _serve(self, name: str, handler: Callable[[Any], Any], interface: Optional[dict[str, Any]],
                     kind: Kind, concurrency: Optional[int],
                     on_gap: Optional[Callable[[Gap], object]]) -> None:
        limit, is_pool = concurrency or DEFAULT_CONCURRENCY, kind == "pool"
        server = AsyncServer(self._session, self._runner, self._operations, self._callee, name, handler,
                             limit, self._handling)
        owned = await self._run(self._operations.open(None, server.inbox))
        try:
            await self._run(self._operations.register(name, owned.port, kind, limit if is_pool else None,
                                                      interface, is_default=is_pool and not concurrency))
            await server.serve(lambda gap: report_gap(name, name in owned.names, gap, on_gap))
        finally:
            for task in server.tasks:
                task.cancel()
            await self._run(self._operations.stop_serving(owned))
            await asyncio.gather(*server.tasks, return_exceptions=True)

    async def open_port(self, label: Optional[str] = None) -> Port:
        return (await self._run(self._operations.open(label))).port

    async def close_port(self, port: AnyPort) -> None:
        await self._run(self._operations.close_port(port))

    async def register(self, name: str, port: Optional[AnyPort] = None, *, kind: Kind = "single",
                       concurrency: Optional[int] = None, interface: Optional[dict[str, Any]] = None) -> Port:
        return await self._run(self._operations.register(name, port, kind, concurrency, interface))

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
