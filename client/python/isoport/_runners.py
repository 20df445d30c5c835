"""The two ways to run a session's operations: in the calling threads, or on an asyncio loop."""

from __future__ import annotations

import asyncio
import math
import socket
import threading
from contextlib import suppress
from time import monotonic
from typing import Callable, Optional, TypeVar

from ._connection import Connection
from ._polling import wait_until_ready
from ._session import Session
from ._waiting import Operation, Event

T = TypeVar("T")

_MAX_SLEEP = 3600.0  # poll and locks overflow on huge timeouts.


def _time_left(deadline: float) -> float:
    return min(max(deadline - monotonic(), 0), _MAX_SLEEP)


class _PerThread(threading.local):
    def __init__(self) -> None:
        # A lock rather than a flag, since `with` releases it even after a KeyboardInterrupt.
        self.in_client = threading.Lock()


class ThreadRunner:
    """Starts no thread. One waiting thread, the leader, polls; the followers sleep until it returns."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._lock = threading.Lock()  # Guards the session and the next three fields. Never held asleep.
        self._leader: Optional[int] = None
        self._leader_inputs: object = None
        self._followers: list[threading.Lock] = []
        self._thread = _PerThread()
        self._close_requested = False
        self._wake_reader, self._wake_writer = socket.socketpair()
        self._wake_reader.setblocking(False)
        self._wake_writer.setblocking(False)
        session.wake = self._wake_leader

    def run(self, operation: Operation[T]) -> T:
        self._session.check_process()
        in_client = self._thread.in_client
        if in_client.locked():
            raise RuntimeError("a signal handler that interrupts a client may only close it")
        with in_client:
            if self._close_requested:
                self._close_now()
            result = self._drive(operation)
            if self._close_requested:
                self._close_now()
            return result

    def _drive(self, operation: Operation[T]) -> T:
        session, me = self._session, threading.get_ident()
        try:
            while True:
                with self._lock:
                    try:
                        event, deadline = next(operation)
                    except StopIteration as end:
                        result: T = end.value
                        return result
                    finally:
                        wrote = session.write()
                        if self._leader not in (None, me) and self._poll_inputs() != self._leader_inputs:
                            self._wake_leader()
                    if wrote and session.active and event is session.active.progress:
                        continue  # The operation may be waiting for that write.
                    sleep = self._lead(me) if self._leader in (None, me) else self._follow()
                sleep(deadline)
                if self._close_requested:
                    self._close_now()
        except BaseException:
            with self._lock:
                operation.close()
                if self._leader == me:
                    self._step_down()
            raise

    def _poll_inputs(self) -> object:
        """What the leader's poll depends on. A thread that changes any of it wakes the leader."""
        session, active = self._session, self._session.active
        return active, active and bool(active.stream.output), session.wake_time, session.closing

    def _follow(self) -> Callable[[float], object]:
        follower = threading.Lock()
        follower.acquire()
        self._followers.append(follower)
        return lambda deadline: follower.acquire(timeout=_time_left(deadline))

    def _lead(self, me: int) -> Callable[[float], object]:
        session = self._session
        self._leader, self._leader_inputs = me, self._poll_inputs()
        wake_fd, wake_time, active = self._wake_reader.fileno(), session.wake_time, session.active
        readers = ([wake_fd] if wake_fd >= 0 else []) + ([active.stream.descriptor] if active else [])
        writer = active.stream.descriptor if active and active.stream.output else None

        def sleep(deadline: float) -> None:
            ready = wait_until_ready(readers, writer, _time_left(min(deadline, wake_time)))
            with self._lock:
                if wake_fd in ready:
                    with suppress(BlockingIOError):
                        self._wake_reader.recv(4096)
                session.handle_io()
                self._step_down()

        return sleep

    def _step_down(self) -> None:
        for follower in self._followers:
            if follower.locked():  # Unless an interrupted run of this loop has released it.
                follower.release()
        self._followers.clear()
        self._leader = None
        if self._session.closed:
            self._wake_reader.close()

    def _wake_leader(self) -> None:
        with suppress(OSError):  # A wake-up is pending already, or the client is closed.
            self._wake_writer.send(b"!", socket.MSG_NOSIGNAL)

    def close(self, timeout: Optional[float]) -> None:
        if self._session.inherited:
            return
        if self._thread.in_client.locked():
            # A signal handler called this. The operation that it interrupted will close the client.
            self._close_requested = True
            self._wake_leader()
            return
        with self._thread.in_client:
            self._close_now(timeout)

    def _close_now(self, timeout: Optional[float] = None) -> None:
        self._close_requested = False
        try:
            self._drive(self._session.close(timeout))
        finally:
            self.abort()

    def abort(self) -> None:
        with self._lock:
            self._session.abort()
            self._wake_leader()
            self._wake_writer.close()
            if self._leader is None:  # Or else the leader closes it, once it is out of poll.
                self._wake_reader.close()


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
                    self._schedule_write()
                await self._wait(event, deadline)
        finally:
            operation.close()

    async def _wait(self, event: Event, deadline: float) -> None:
        woken = self._loop.create_future()

        def wake() -> None:
            if not woken.done():
                woken.set_result(None)

        event.listeners.add(wake)
        timer = self._loop.call_later(_time_left(deadline), wake) if deadline < math.inf else None
        try:
            await woken
        finally:
            event.listeners.discard(wake)
            if timer:
                timer.cancel()

    def _schedule_write(self) -> None:
        active = self._session.active
        if not self._write_scheduled and (not active or active is not self._reading or active.stream.output):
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
            descriptor = active.stream.descriptor
            if active is not self._reading:
                self._reading = active
                self._loop.add_reader(descriptor, self._handle_io)
            if self._writing != bool(active.stream.output):
                self._writing = not self._writing
                if self._writing:
                    self._loop.add_writer(descriptor, self._write)
                else:
                    self._loop.remove_writer(descriptor)
        if (when := self._session.wake_time) != self._timer_time:
            if self._timer:
                self._timer.cancel()
            self._timer_time = when
            self._timer = self._loop.call_later(_time_left(when), self._on_timer) if when < math.inf else None

    def _remove_from_loop(self, connection: Connection) -> None:
        if connection is self._reading:
            self._loop.remove_reader(connection.stream.descriptor)
            self._loop.remove_writer(connection.stream.descriptor)
            self._reading, self._writing = None, False
