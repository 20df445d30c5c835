"""Runs a session's operations on an asyncio loop."""

from __future__ import annotations

import asyncio
import math
import threading
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any, Optional, TypeVar

from ._connection import GRACE, Connection
from ._interpreter import exit_listeners, leave_at_exit
from ._messages import Delivery
from ._session import Session
from ._waiting import Operation, Event, time_left
from ._work import Consumer

T = TypeVar("T")

_TIME_SLICE = 0.001  # Seconds for which tasks may emit parts before the loop gets a turn.


class LoopRunner:
    """Reads whenever the socket is readable. Writes once for each turn of the loop, so that frames batch."""

    def __init__(self, session: Session) -> None:
        self._session = session
        session.on_hang_up = self._remove_from_loop
        session.wake = self._write_soon
        self._loop = asyncio.get_running_loop()
        self._reading: Optional[Connection] = None
        self._writing = False
        self._write_scheduled = False
        self._timer: Optional[asyncio.TimerHandle] = None
        self._timer_time = math.inf
        self._slice_end = 0.0
        self._consumers: dict[asyncio.Task[Any], Consumer] = {}
        exit_listeners.add(self)

    def consumer(self) -> Consumer:
        """The consumer that stands for the current task."""
        task = asyncio.current_task()
        assert task
        if not (consumer := self._consumers.get(task)):
            consumer = self._consumers[task] = Consumer()
            task.add_done_callback(self._on_task_done)
        return consumer

    def _on_task_done(self, task: asyncio.Task[Any]) -> None:
        """Whoever awaits the task, as `wait_for` does, resumes within two turns and may keep its post."""
        self._loop.call_soon(self._loop.call_soon, self._end_consumer, task)

    def notice_cancellation(self, task: Optional[asyncio.Task[Any]]) -> None:
        """A task that has caught its cancellation must not complete its job. Python 3.11 and later tell."""
        if task in self._consumers and task and hasattr(task, "cancelling") and task.cancelling():
            self._consumers[task].interrupt_job("the task that received it was cancelled")

    def _end_consumer(self, task: asyncio.Task[Any]) -> None:
        self.notice_cancellation(task)
        consumer = self._consumers.pop(task, None)
        if consumer and consumer.post:
            # A task that is done has a stack only if it raised. `exception()` would silence asyncio's log.
            failure = ("the task that received it was cancelled" if task.cancelled() else
                       "the task that received it raised an exception" if task.get_stack(limit=1) else None)
            self._session.end_consumer(consumer, failure)
            if failure and not self._loop.is_closed():
                self.schedule_write()

    def end_done_consumers(self, raised: Optional[BaseException]) -> None:
        """For a program that is ending. `raised` may come from its work on what `wait_for` gave it."""
        for task in [task for task in self._consumers if task.done()]:
            self._end_consumer(task)
        self._session.work.end_orphans(raised)

    def _is_in_loop(self) -> bool:
        try:
            return asyncio.get_running_loop() is self._loop
        except RuntimeError:
            return False

    def poll(self) -> None:
        """Reads what has arrived, for code that does not await. In another thread it does nothing."""
        if self._is_in_loop() and not self._session.inherited:
            self._session.poll()
            self.schedule_write()

    async def give_way(self) -> None:
        """Lets the loop write and run other tasks, unless it has just done so."""
        if monotonic() >= self._slice_end:
            await asyncio.sleep(0)
            self._slice_end = monotonic() + _TIME_SLICE

    def finish(self, post: Delivery) -> None:
        """Any thread may call this. The report goes out with the loop's next write."""
        if self._is_in_loop():
            self._session.work.finish(post)
            self.schedule_write()
        else:
            self._session.call_soon(partial(self._session.work.finish, post))

    def on_exit(self, uncaught: Optional[BaseException]) -> None:
        session = self._session
        if session.inherited or session.closed:
            return
        if self._loop.is_running():  # In a daemon thread, which alone may touch the session.
            has_left = threading.Event()
            self._loop.call_soon_threadsafe(self._leave, uncaught)
            self._loop.call_soon_threadsafe(has_left.set)
            has_left.wait(2 * GRACE)
        else:
            self._leave(uncaught)

    def _leave(self, uncaught: Optional[BaseException]) -> None:
        self.end_done_consumers(uncaught)
        leave_at_exit(self._session)

    async def run(self, operation: Operation[T]) -> T:
        self._session.check_process()
        if asyncio.get_running_loop() is not self._loop:
            raise RuntimeError("the client belongs to another event loop")
        try:
            while True:
                try:
                    event, deadline = next(operation)
                except StopIteration as end:
                    result: T = end.value
                    return result
                finally:
                    self.schedule_write()
                await self._wait(event, deadline)
        except BaseException:
            operation.close()
            if not self._loop.is_closed():
                self.schedule_write()  # The operation may have cancelled its call.
            raise

    async def _wait(self, event: Event, deadline: float) -> None:
        woken = self._loop.create_future()

        def wake() -> None:
            if not woken.done() and not self._loop.is_closed():
                woken.set_result(None)

        event.listeners.add(wake)
        timer = self._loop.call_later(time_left(deadline), wake) if deadline < math.inf else None
        try:
            await woken
        finally:
            event.listeners.discard(wake)
            if timer:
                timer.cancel()

    def schedule_write(self) -> None:
        if self._write_scheduled:
            return
        active = self._session.active
        if not active or active is not self._reading or active.transport.output or active.finished:
            self._write_scheduled = True
            self._loop.call_soon(self._write)

    def _write_soon(self) -> None:
        with suppress(RuntimeError):  # The loop is closed.
            self._loop.call_soon_threadsafe(self._write)

    def _write(self) -> None:
        self._write_scheduled = False
        self._session.write()
        self._update()

    def _handle_io(self) -> None:
        try:
            self._session.handle_io()
        finally:
            self._update()

    def _on_timer(self) -> None:
        self._timer_time = math.inf
        self._handle_io()

    def _update(self) -> None:
        """Brings the loop's reader, writer and timer in line with the session."""
        if active := self._session.active:
            descriptor = active.transport.descriptor
            if active is not self._reading:
                self._reading = active
                self._loop.add_reader(descriptor, self._handle_io)
            if self._writing != bool(active.transport.output):
                self._writing = not self._writing
                if self._writing:
                    self._loop.add_writer(descriptor, self._write)
                else:
                    self._loop.remove_writer(descriptor)
        if (when := self._session.wake_time) != self._timer_time:
            if self._timer:
                self._timer.cancel()
            self._timer_time = when
            self._timer = self._loop.call_later(time_left(when), self._on_timer) if when < math.inf else None

    def _remove_from_loop(self, connection: Connection) -> None:
        if connection is self._reading:
            self._loop.remove_reader(connection.transport.descriptor)
            self._loop.remove_writer(connection.transport.descriptor)
            self._reading, self._writing = None, False
