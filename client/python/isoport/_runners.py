"""The two ways to run a session's operations: in the threads that ask, or on an asyncio loop."""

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
from ._waiting import Operation, Signal

T = TypeVar("T")

_LONGEST_SLEEP = 3600.0  # poll and locks overflow on huge timeouts.


def _time_left(deadline: float) -> float:
    return min(max(deadline - monotonic(), 0), _LONGEST_SLEEP)


class _PerThread(threading.local):
    def __init__(self) -> None:
        # A lock rather than a flag, since `with` releases it wherever an interruption strikes.
        self.inside = threading.Lock()


class ThreadRunner:
    """There is no thread of its own. One waiting thread, the leader, polls; the others sleep until it has."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._lock = threading.Lock()  # Guards the session and the next three. Never held while sleeping.
        self._leader: Optional[int] = None
        self._leaders_outlook: object = None
        self._sleepers: list[threading.Lock] = []
        self._thread = _PerThread()
        self._close_asked = False
        self._bell, self._bell_pull = socket.socketpair()
        self._bell.setblocking(False)
        self._bell_pull.setblocking(False)
        session.wake = self._ring

    def run(self, operation: Operation[T]) -> T:
        self._session.check_process()
        inside = self._thread.inside
        if inside.locked():
            raise RuntimeError("a signal handler that interrupts a client may only close it")
        with inside:
            if self._close_asked:
                self._close_now()
            result = self._drive(operation)
            if self._close_asked:
                self._close_now()
            return result

    def _drive(self, operation: Operation[T]) -> T:
        session, me = self._session, threading.get_ident()
        try:
            while True:
                with self._lock:
                    try:
                        signal, deadline = next(operation)
                    except StopIteration as end:
                        result: T = end.value
                        return result
                    finally:
                        wrote = session.write()
                        if self._leader not in (None, me) and self._outlook() != self._leaders_outlook:
                            self._ring()
                    if wrote and session.watched and signal is session.watched.progress:
                        continue  # That write may be what it waits for.
                    sleep = self._lead(me) if self._leader in (None, me) else self._follow()
                sleep(deadline)
                if self._close_asked:
                    self._close_now()
        except BaseException:
            with self._lock:
                operation.close()
                if self._leader == me:
                    self._step_down()
            raise

    def _outlook(self) -> object:
        """What a poll depends on. A thread that changes it wakes the leader."""
        session, watched = self._session, self._session.watched
        return watched, watched and bool(watched.stream.output), session.due, session.closing

    def _follow(self) -> Callable[[float], object]:
        sleeper = threading.Lock()
        sleeper.acquire()
        self._sleepers.append(sleeper)
        return lambda deadline: sleeper.acquire(timeout=_time_left(deadline))

    def _lead(self, me: int) -> Callable[[float], object]:
        session = self._session
        self._leader, self._leaders_outlook = me, self._outlook()
        bell, due, watched = self._bell.fileno(), session.due, session.watched
        readers = ([bell] if bell >= 0 else []) + ([watched.stream.descriptor] if watched else [])
        writer = watched.stream.descriptor if watched and watched.stream.output else None

        def sleep(deadline: float) -> None:
            ready = wait_until_ready(readers, writer, _time_left(min(deadline, due)))
            with self._lock:
                if bell in ready:
                    with suppress(BlockingIOError):
                        self._bell.recv(4096)
                session.pump()
                self._step_down()

        return sleep

    def _step_down(self) -> None:
        for sleeper in self._sleepers:
            if sleeper.locked():  # Unless an interrupted run of this loop has released it.
                sleeper.release()
        self._sleepers.clear()
        self._leader = None
        if self._session.closed:
            self._bell.close()

    def _ring(self) -> None:
        with suppress(OSError):  # It is ringing already, or the client is closed.
            self._bell_pull.send(b"!", socket.MSG_NOSIGNAL)

    def close(self, timeout: Optional[float]) -> None:
        if self._session.inherited:
            return
        if self._thread.inside.locked():
            # This is a signal's handler. The operation that it interrupted will close the client.
            self._close_asked = True
            self._ring()
            return
        with self._thread.inside:
            self._close_now(timeout)

    def _close_now(self, timeout: Optional[float] = None) -> None:
        self._close_asked = False
        try:
            self._drive(self._session.close(timeout))
        finally:
            self.abort()

    def abort(self) -> None:
        with self._lock:
            self._session.abort()
            self._ring()
            self._bell_pull.close()
            if self._leader is None:  # Or else the leader closes it, once it is out of poll.
                self._bell.close()


class LoopRunner:
    """Reads whenever the socket is readable. Writes once for each turn of the loop, so that frames batch."""

    def __init__(self, session: Session) -> None:
        self._session = session
        session.on_hang_up = self._let_go
        session.wake = self._write_soon
        self._loop = asyncio.get_running_loop()
        self._reading: Optional[Connection] = None
        self._writing = False
        self._turn_asked = False
        self._timer: Optional[asyncio.TimerHandle] = None
        self._timer_due = math.inf

    async def run(self, operation: Operation[T]) -> T:
        self._session.check_process()
        if asyncio.get_running_loop() is not self._loop:
            raise RuntimeError("the client belongs to another event loop")
        try:
            while True:
                try:
                    signal, deadline = next(operation)
                except StopIteration as end:
                    result: T = end.value
                    return result
                finally:
                    self._ask_for_turn()
                await self._wait(signal, deadline)
        finally:
            operation.close()

    async def _wait(self, signal: Signal, deadline: float) -> None:
        woken = self._loop.create_future()

        def wake() -> None:
            if not woken.done():
                woken.set_result(None)

        signal.listeners.add(wake)
        timer = self._loop.call_later(_time_left(deadline), wake) if deadline < math.inf else None
        try:
            await woken
        finally:
            signal.listeners.discard(wake)
            if timer:
                timer.cancel()

    def _ask_for_turn(self) -> None:
        watched = self._session.watched
        if not self._turn_asked and (not watched or watched is not self._reading or watched.stream.output):
            self._turn_asked = True
            self._loop.call_soon(self._write)

    def _write_soon(self) -> None:
        with suppress(RuntimeError):  # The loop is closed.
            self._loop.call_soon_threadsafe(self._write)

    def _write(self) -> None:
        self._turn_asked = False
        self._session.write()
        self._update()

    def _pump(self) -> None:
        try:
            self._session.pump()
        finally:
            self._update()

    def _on_timer(self) -> None:
        self._timer_due = math.inf
        self._pump()

    def _update(self) -> None:
        """Has the loop watch for what the session now needs."""
        if watched := self._session.watched:
            descriptor = watched.stream.descriptor
            if watched is not self._reading:
                self._reading = watched
                self._loop.add_reader(descriptor, self._pump)
            if self._writing != bool(watched.stream.output):
                self._writing = not self._writing
                if self._writing:
                    self._loop.add_writer(descriptor, self._write)
                else:
                    self._loop.remove_writer(descriptor)
        if (due := self._session.due) != self._timer_due:
            if self._timer:
                self._timer.cancel()
            self._timer_due = due
            self._timer = self._loop.call_later(_time_left(due), self._on_timer) if due < math.inf else None

    def _let_go(self, connection: Connection) -> None:
        if connection is self._reading:
            self._loop.remove_reader(connection.stream.descriptor)
            self._loop.remove_writer(connection.stream.descriptor)
            self._reading, self._writing = None, False
