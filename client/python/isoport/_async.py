"""The asyncio client. Its methods are those of the blocking one, which documents them."""

from __future__ import annotations

import asyncio
import inspect
import os
from contextlib import suppress
from functools import partial
from typing import Any, AsyncIterator, Callable, Coroutine, Generator, Optional

from ._errors import Error
from ._messages import ConnectionInfo, Delivery, Gap, Inbox
from ._operations import AnyPort, Kind, Operations
from ._runners import LoopRunner
from ._serving import send_outcome, message_in_handler, log, report_gap
from ._session import Session
from ._stream import socket_paths
from ._values import Address, Port

_BATCH_SIZE = 64 * 1024
_DEFAULT_CONCURRENCY = 1000


class AsyncMessage(Delivery):
    """A call may be kept, and answered later. Answering a post does nothing."""

    async def reply(self, value: Any = None) -> None:
        await self._client._run(self._client._operations.reply(self, value))

    async def fail(self, message: str, data: Any = None) -> None:
        """The caller gets `Failed`, with this message and data."""
        await self._client._run(self._client._operations.fail(self, message, data))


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
        self._run = LoopRunner(self._session).run

    @property
    def info(self) -> ConnectionInfo:
        return self._session.connection.info

    @property
    def connected(self) -> bool:
        return self._session.connected

    async def post(self, to: Address, value: Any = None, *, confirm: bool = True,
                   timeout: Optional[float] = None, bounce: Optional[AnyPort] = None,
                   optional: bool = False) -> None:
        await self._run(self._operations.post(to, value, confirm, timeout, bounce, optional))

    async def flush(self, timeout: Optional[float] = None) -> None:
        await self._run(self._session.flush(timeout))

    async def call(self, to: Address, value: Any = None, *, timeout: Optional[float] = None) -> Any:
        return await self._run(self._operations.call(to, value, timeout))

    async def receive(self, timeout: Optional[float] = None) -> AsyncMessage:
        message: AsyncMessage = await self._run(self._operations.receive(timeout))
        return message

    def __aiter__(self) -> AsyncIterator[AsyncMessage]:
        return self

    async def __anext__(self) -> AsyncMessage:
        message: Optional[AsyncMessage] = await self._run(self._session.receive(self._session.inbox))
        if message is None:
            raise StopAsyncIteration
        return message

    async def serve(self, name: str, handler: Callable[[Any], Any], *, kind: Kind = "single",
                    concurrency: Optional[int] = None,
                    on_gap: Optional[Callable[[Gap], object]] = None) -> None:
        """Each message gets a task, `concurrency` at a time. They are cancelled when the serving ends."""
        if concurrency is not None and concurrency < 1:
            raise ValueError(f"concurrency is 1 or more, not {concurrency}")
        limit = concurrency or _DEFAULT_CONCURRENCY
        pool_limit = concurrency if kind == "pool" else None
        tasks: set[asyncio.Task[None]] = set()
        owned = await self._run(self._operations.open(None, Inbox()))

        def has_room() -> bool:
            return len(tasks) < limit

        def finished(task: asyncio.Task[None]) -> None:
            if not has_room():
                owned.inbox.changed.fire()
            tasks.discard(task)

        try:
            await self.register(name, owned.port, kind=kind, concurrency=pool_limit)
            while message := await self._run(self._session.receive(owned.inbox, can_take=has_room)):
                if message.gap:
                    report_gap(name, name in owned.names, message.gap, on_gap)
                else:
                    task = asyncio.create_task(self._handle(handler, message))
                    tasks.add(task)
                    task.add_done_callback(finished)
        finally:
            for task in tasks:
                task.cancel()
            await self._run(self._operations.stop_serving(owned))
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _handle(self, handler: Callable[[Any], Any], message: AsyncMessage) -> None:
        message_in_handler.set(message)
        try:
            result, raised = handler(message.value), None
            if inspect.isawaitable(result):
                result = await result
        except asyncio.CancelledError:
            with suppress(Error):
                await message.fail("the handler was cancelled")
            raise
        except Exception as error:
            result, raised = None, error
        await self._run(send_outcome(self._operations, message, result, raised))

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
        if not self._session.inherited:
            await self._run(self._session.close(timeout))

    async def __aenter__(self) -> AsyncClient:
        return self

    async def __aexit__(self, kind: object, raised: Optional[BaseException], traceback: object) -> None:
        try:
            await self.close()
        except Error as error:
            if raised is None:
                raise
            log.error("while closing: %s", error)
