"""Runs a session's operations in the calling threads."""

from __future__ import annotations

import math
import socket
import threading
from contextlib import suppress
from functools import partial
from typing import Callable, Optional, TypeVar

from ._errors import Error, exception_text
from ._interpreter import (exit_exception, exit_listeners, has_returned, in_signal_handler, leave_at_exit,
                           thread_run_frame)
from ._messages import Delivery
from ._polling import wait_until_ready
from ._serving import log
from ._session import Session
from ._waiting import Operation, seconds, time_left
from ._work import Consumer

T = TypeVar("T")


class _Thread:
    """A thread's state in one client. The interpreter drops it when the thread ends."""

    def __init__(self, session: Session) -> None:
        self._session = session
        # A lock rather than a flag, since `with` releases it even after a KeyboardInterrupt.
        self.in_client = threading.Lock()
        self.consumer = Consumer()
        self.is_serving = False
        self._run_frame = thread_run_frame()
        session.work.threads.add(self.consumer)

    def __del__(self) -> None:
        self._session.work.threads.discard(self.consumer)
        if self.consumer.post:
            has_raised = self._run_frame and not has_returned(self._run_frame)
            failure = "the thread that received it raised an exception" if has_raised else None
            self._session.call_soon(partial(self._session.end_consumer, self.consumer, failure))


class _PerThread(threading.local):
    def __init__(self, session: Session) -> None:
        self.thread = _Thread(session)


class ThreadRunner:
    """Starts no thread. One waiting thread, the leader, polls; the followers sleep until it returns."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._lock = threading.Lock()  # Guards the session and the next three fields. Never held asleep.
        self._leader: Optional[int] = None
        self._leader_inputs: object = None
        self._followers: list[threading.Lock] = []
        self.local = _PerThread(session)
        # A close that a signal handler or a handler of `serve` asked for, and that waits for running work.
        self._close_requested = False
        self._close_timeout: Optional[float] = None
        self._handler_timeout: Optional[float] = None
        self._wake_reader, self._wake_writer = socket.socketpair()
        self._wake_reader.setblocking(False)
        self._wake_writer.setblocking(False)
        session.wake = self._wake_leader
        session.may_read = lambda: self._leader is None
        exit_listeners.add(self)

    def run(self, operation: Operation[T]) -> T:
        self._session.check_process()
        in_client = self.local.thread.in_client
        if in_client.locked():
            raise RuntimeError("a signal handler that interrupts a client may only close it")
        with in_client:
            if self._close_requested:
                self._close_if_idle()
            result = self._drive(operation)
        if self._close_requested:
            self.close_if_requested()
        return result

    def receive(self, consumer: Consumer, operation: Operation[T]) -> T:
        """Runs an operation that gives `consumer` a message. If an exception from a signal handler keeps that
        message from the program, the next receive must not finish it."""
        earlier = consumer.post._number if consumer.post else 0
        try:
            return self.run(operation)
        except BaseException as error:
            if (post := consumer.post) and post._number != earlier:
                consumer.post = None
                text = f"{exception_text(error)} interrupted the receive that was returning it"
                self._session.call_soon(partial(self._session.work.fail, post, text))
            raise

    def _drive(self, operation: Operation[T]) -> T:
        session, me = self._session, threading.get_ident()
        try:
            while True:
                with self._lock:
                    will_wait = False
                    try:
                        event, deadline = next(operation)
                        will_wait = True
                    except StopIteration as end:
                        result: T = end.value
                        return result
                    finally:
                        wrote = session.write(with_reports=will_wait)
                        if self._leader not in (None, me) and self._poll_inputs() != self._leader_inputs:
                            self._wake_leader()
                    if wrote and session.active and event is session.active.progress:
                        continue  # The operation may be waiting for that write.
                    wait = self._lead(me) if self._leader in (None, me) else self._follow()
                wait(deadline)
                if self._close_requested:
                    self._close_if_idle()
        except BaseException:
            with self._lock:
                operation.close()
                if self._leader == me:
                    self._step_down()
                self._write_now()  # The operation may have cancelled its call.
            raise

    def _write_now(self) -> None:
        self._session.write(with_reports=False)
        if self._leader is not None and self._poll_inputs() != self._leader_inputs:
            self._wake_leader()

    def call_from_finalizer(self, callback: Callable[[], object]) -> None:
        """Runs the callback and writes, at once if the session is free. It never waits."""
        if self._session.inherited:
            return
        self._session.call_soon(callback)
        in_client = self.local.thread.in_client
        if not in_client.locked() and not self._lock.locked():
            with in_client, self._lock:
                self._write_now()

    def _poll_inputs(self) -> object:
        """What the leader's poll depends on. A thread that changes any of it wakes the leader."""
        session, active = self._session, self._session.active
        return active, active and bool(active.transport.output), session.wake_time, session.closing

    def _follow(self) -> Callable[[float], object]:
        follower = threading.Lock()
        follower.acquire()
        self._followers.append(follower)
        return lambda deadline: follower.acquire(timeout=time_left(deadline))

    def _lead(self, me: int) -> Callable[[float], object]:
        session = self._session
        self._leader, self._leader_inputs = me, self._poll_inputs()
        wake_fd, wake_time, active = self._wake_reader.fileno(), session.wake_time, session.active
        readers = ([wake_fd] if wake_fd >= 0 else []) + ([active.transport.descriptor] if active else [])
        writer = active.transport.descriptor if active and active.transport.output else None

        def wait(deadline: float) -> None:
            ready = wait_until_ready(readers, writer, time_left(min(deadline, wake_time)))
            with self._lock:
                if wake_fd in ready:
                    with suppress(BlockingIOError):
                        self._wake_reader.recv(4096)
                session.handle_io()
                self._step_down()

        return wait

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

    def finish(self, post: Delivery) -> None:
        """Reports at once, since no thread of the client's would do so later."""
        if self.local.thread.in_client.locked():  # A signal handler or a finalizer called this.
            self._session.call_soon(partial(self._session.work.finish, post, True))
        else:
            self.run(self._finish(post))

    def _finish(self, post: Delivery) -> Operation[None]:
        self._session.work.finish(post, at_once=True)
        yield from ()

    # Closing

    def close(self, timeout: Optional[float], raised: Optional[BaseException]) -> None:
        """`raised` is the exception that has cut short the thread's work on its post."""
        session, thread = self._session, self.local.thread
        if session.inherited:
            return
        seconds(timeout, 0)  # Refuses a bad timeout here, even if the closing is put off.
        is_signal = thread.in_client.locked() or in_signal_handler()
        if not is_signal and not thread.is_serving:
            with thread.in_client:
                self._close_now(timeout, thread.consumer, raised or exit_exception())
            return
        # The work that this call interrupts cannot end while it waits. Whoever ends last closes the client.
        if is_signal:
            self._handler_timeout = math.inf
        self._close_timeout, self._close_requested, session.closing = timeout, True, True
        session.call_soon(session.stop_receiving)
        if not thread.in_client.locked():
            self.close_if_requested()

    def close_if_requested(self) -> None:
        with self.local.thread.in_client:
            self._close_if_idle()

    def _close_if_idle(self) -> None:
        session = self._session
        if self._close_requested and not (session.work.loops or session.work.kept or session.close_begun):
            self._close_now(self._close_timeout)

    def _close_now(self, timeout: Optional[float], consumer: Optional[Consumer] = None,
                   raised: Optional[BaseException] = None) -> None:
        self._close_requested = False
        try:
            self._drive(self._session.close(timeout, self._handler_timeout, consumer, raised))
        finally:
            self.abort()

    def on_exit(self, uncaught: Optional[BaseException]) -> None:
        session, thread = self._session, self.local.thread
        if session.inherited or session.closed:
            return
        if self._close_requested:
            try:
                with thread.in_client:
                    self._close_now(self._close_timeout, thread.consumer, uncaught)
            except Error as error:
                log.error("while closing: %s", error)
            return
        with thread.in_client, self._lock:
            session.work.move_on(thread.consumer, uncaught)
            leave_at_exit(session)

    def abort(self) -> None:
        with self._lock:
            self._session.abort()
            self._wake_leader()
            self._wake_writer.close()
            if self._leader is None:  # Or else the leader closes it, once it is out of poll.
                self._wake_reader.close()
