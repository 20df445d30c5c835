"""The loop of an asyncio `serve`, which gives each message a task."""

from __future__ import annotations

import asyncio
import inspect
import math
from contextlib import suppress
from functools import partial
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, AsyncGenerator, Callable, Generator

from ._callee import Callee
from ._errors import Error, exception_text
from ._loop_runner import LoopRunner
from ._messages import STARTED, Delivery, Gap, Inbox
from ._operations import Operations
from ._serving import awaits_answer, log, message_in_handler, send_outcome
from ._session import Session
from ._waiting import until

# The log says when so many handlers of cancelled streams are still running after so many seconds.
_MANY_LINGERING, _LINGER_SECONDS = 100, 1.0


class AsyncServer:
    def __init__(self, session: Session, runner: LoopRunner, operations: Operations, callee: Callee,
                 name: str, handler: Callable[[Any], Any], limit: int, handling: set[Delivery]) -> None:
        """`handling` is where the client keeps the messages whose handlers are running."""
        self._session, self._runner, self._operations, self._callee = session, runner, operations, callee
        self._run = runner.run
        self._name, self._handler, self._limit, self._handling = name, handler, limit, handling
        self.inbox = Inbox()
        self.tasks: set[asyncio.Task[None]] = set()
        # The tasks that wait for an async generator's next part.
        self._generating: dict[Delivery, asyncio.Task[Any]] = {}
        # The running handlers of the calls that may be streams, or that a cancellation interrupts.
        self._watched: dict[Delivery, asyncio.Task[Any]] = {}
        self._lingering: set[asyncio.Task[Any]] = set()  # The tasks of cancelled streams.
        self._checks_lingering = True

    async def serve(self, on_gap: Callable[[Gap], None]) -> None:
        """Returns once the client is closing and the handlers have ended."""
        session, inbox, tasks = self._session, self.inbox, self.tasks
        loop = asyncio.get_running_loop()
        while message := await self._run(session.receive(inbox, None, None, self._has_room)):
            if message.gap:
                on_gap(message.gap)
            else:
                inbox.unstarted.append(message)
                tasks.add(task := loop.create_task(self._handle_next()))
                task.add_done_callback(self._on_task_done)
                del task
            del message  # Or its descriptors would stay open until the next message.
        # A generator may wait for ever for its next part, and must not hold up the closing.
        for message, task in {**self._watched, **self._generating}.items():
            call = message._incoming
            if call and (call.is_interruptible or message in self._generating):
                if not message.job and self._callee.cancellation(message):
                    call.is_interruptible = False
                    task.cancel()
        await self._run(until(lambda: not tasks or session.closed, inbox.changed, math.inf))

    def _has_room(self) -> bool:
        return len(self.tasks) - len(self._lingering) < self._limit

    def _on_task_done(self, task: asyncio.Task[None]) -> None:
        if len(self.tasks) >= self._limit or self._session.closing:
            self.inbox.changed.fire()
        self.tasks.discard(task)
        self._lingering.discard(task)
        # An exit has left the loop by itself, and asyncio would log it as never retrieved.
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, (SystemExit, KeyboardInterrupt)):
            log.error("the handler for %r failed", self._name, exc_info=error)

    def _watch(self, message: Delivery) -> None:
        call, task = message._incoming, asyncio.current_task()
        assert call and task
        self._watched[message] = task
        call.on_change = partial(self._on_call_change, message, task.get_loop())
        call.on_change()

    def _stop_handling(self, message: Delivery) -> None:
        self._handling.discard(message)
        if message in self._watched and message._incoming:
            del self._watched[message]
            message._incoming.on_change = None

    def _on_call_change(self, message: Delivery, loop: asyncio.AbstractEventLoop) -> None:
        """The handler itself may be reading the socket, so its task is dealt with later."""
        call = message._incoming
        if call and (call.is_cancelled or message._connection.ended) and not loop.is_closed():
            loop.call_soon_threadsafe(self._on_cancel, message)

    def _on_cancel(self, message: Delivery) -> None:
        call, task = message._incoming, self._watched.get(message)
        if not call or not task:
            return
        if call.is_interruptible:
            call.is_interruptible = False
            task.cancel()
        if not call.is_stream:
            return
        self._lingering.add(task)
        self.inbox.changed.fire()
        if self._checks_lingering and len(self._lingering) >= _MANY_LINGERING:
            self._checks_lingering = False
            task.get_loop().call_later(_LINGER_SECONDS, self._log_if_lingering, set(self._lingering))

    def _log_if_lingering(self, earlier: set[asyncio.Task[Any]]) -> None:
        self._checks_lingering = not earlier <= self._lingering
        if not self._checks_lingering:
            log.warning("%d handlers for %r are still running, though their streams are cancelled; declare "
                        "the method with @isoport.method(interrupt_on_cancel=True)",
                        len(self._lingering), self._name)

    def _is_still_wanted(self, message: Delivery) -> bool:
        if not (call := message._incoming):
            return True
        if self._session.poll_if_stale():  # An earlier handler may have blocked the loop.
            self._runner.schedule_write()
        if call.is_cancelled:
            self._session.work.drop_cancelled(message)
            self._runner.schedule_write()
            return False
        return not (message.job and message._connection.ended)  # The daemon hands such a job out again.

    async def _handle_next(self) -> None:
        """Takes its message only now, so that a task that is cancelled before it runs leaves it unseen."""
        if not self.inbox.unstarted:  # The port has closed, and the message was returned.
            return
        message = self.inbox.unstarted.popleft()
        if not self._is_still_wanted(message):
            return
        message_in_handler.set(message)
        self._handling.add(message)
        try:
            if message._call and message._connection.reports_starts:
                await self._run(self._session.wait_for_start(message, math.inf))
                if message._connection.ended:  # The daemon may give the call to another process.
                    return
            result = self._handler(message.value)
            if (call := message._incoming) and (message.takes_parts or call.is_interruptible):
                self._watch(message)
            if type(result) is CoroutineType or (result is not None and inspect.isawaitable(result)):
                result = await result
            if type(result) is GeneratorType:
                result = await self._emit_from(message, result)
            elif type(result) is AsyncGeneratorType:
                result = await self._emit_from_async(message, result)
        except Exception as error:
            self._stop_handling(message)
            return await self._run(send_outcome(self._operations, message, None, error))
        except BaseException as error:
            self._stop_handling(message)
            is_cancelled = isinstance(error, asyncio.CancelledError)
            text = "the handler was cancelled" if is_cancelled else exception_text(error)
            if awaits_answer(message) or message._state == STARTED:
                with suppress(Error):
                    await self._run(self._operations.fail(message, text, None, None))
            raise
        finally:
            self._stop_handling(message)
        if awaits_answer(message):
            await self._run(send_outcome(self._operations, message, result, None))
        elif message._state == STARTED:
            self._session.work.finish(message)
            self._runner.schedule_write()

    async def _emit(self, message: Delivery, value: Any) -> None:
        await self._run(self._callee.emit(message, value))
        await self._runner.give_way()
        self._callee.check_can_emit(message)

    async def _emit_from(self, message: Delivery, generator: Generator[Any, None, Any]) -> Any:
        try:
            await self._run(self._callee.begin(message))
            while True:
                try:
                    value = next(generator)
                except StopIteration as end:
                    return end.value
                await self._emit(message, value)
                del value
        finally:
            generator.close()

    async def _emit_from_async(self, message: Delivery, generator: AsyncGenerator[Any, None]) -> Any:
        task = asyncio.current_task()
        assert task
        try:
            await self._run(self._callee.begin(message))
            while True:
                self._generating[message] = task
                try:
                    value = await generator.__anext__()
                except StopAsyncIteration:
                    return None
                finally:
                    del self._generating[message]
                await self._emit(message, value)
                del value
        finally:
            await generator.aclose()
