"""A client's state across its connections: connecting, queueing deliveries, reconnecting and closing.

A session never blocks and takes no lock. Its runner polls the socket of `active`, calls `handle_io` when that
socket is ready or at `wake_time`, and calls `write` after each step of an operation.
"""

from __future__ import annotations

import math
import os
from time import monotonic
from typing import Any, Callable, Optional

from ._connection import GRACE, HELLO_TIMEOUT, Connection, PostFailures
from ._errors import Disconnected, Error, Timeout
from ._session_state import SessionState
from ._messages import Delivery, Inbox, Sender
from ._pid_socket import explain_deleted_file
from ._values import Port
from ._waiting import Operation, Event, seconds, until

_MIN_BACKOFF, _MAX_BACKOFF = 0.01, 1.0
_MAX_STARTUP_BACKOFF = 0.25
_CLOSED = "the client is closed"


class Session:
    connection: Connection  # The latest connection that was fully set up. Set by `connect`.

    def __init__(self, paths: list[str], name: Optional[str], reconnect: bool,
                 make_message: Callable[..., Delivery]) -> None:
        self._paths, self._name, self._reconnect = paths, name, reconnect
        self._make_message = make_message
        self.on_hang_up: Optional[Callable[[Connection], None]] = None  # Runs before a socket is closed.
        self.wake: Callable[[], None] = lambda: None  # Asks the runner to call `write`. Thread-safe.
        self._process = os.getpid()
        self.state = SessionState()
        self.failures = PostFailures()
        self.inbox = Inbox()
        self.inboxes = {self.inbox}  # And one for each `serve`.
        self.active: Optional[Connection] = None  # The open connection, which may still be restoring.
        self.closed = False
        self.closing = False  # Nothing more is received.
        self._close_begun = False

        self._attempt: Optional[Operation[None]] = None
        self._attempt_time = math.inf
        self._backoff = _MIN_BACKOFF
        self._attempt_ended = Event()
        self._deferred = Inbox()  # Deliveries during an attempt, which must follow the gap message.
        self._retry_error = ""

    @property
    def inherited(self) -> bool:
        return os.getpid() != self._process

    def check_process(self) -> None:
        if os.getpid() != self._process:
            raise Disconnected("the client belongs to the parent process: connect again after a fork",
                               delivered=False)

    @property
    def connected(self) -> bool:
        return not self.connection.ended and not self.inherited

    # For the runner

    @property
    def wake_time(self) -> float:
        return 0 if self.active and self.active.stream.interrupted else self._attempt_time

    def write(self) -> bool:
        return self.active.write() if self.active else False

    def handle_io(self) -> None:
        if connection := self.active:
            connection.read()
            if connection.ended:
                self._on_end(connection)
            else:
                self._update_throttle(connection)
        if self._attempt or (self._attempt_time < math.inf and monotonic() >= self._attempt_time):
            self._advance_attempt()
        self.write()

    # Connecting

    def _dial(self, explain: bool = False) -> Operation[Connection]:
        """With `explain`, a failure takes the time to find out whether a daemon has lost its socket file."""
        deadline, causes, absent = monotonic() + HELLO_TIMEOUT, [], []
        hard_error: Optional[OSError] = None  # An error that starting a daemon would not cure.
        for path in self._paths:
            while True:
                try:
                    self.active = Connection(path, self.failures, self._deliver)
                    return self.active
                except OSError as cause:
                    if isinstance(cause, (FileNotFoundError, ConnectionRefusedError)):
                        absent.append(path)
                    elif not isinstance(cause, BlockingIOError):
                        hard_error = cause
                    if not isinstance(cause, BlockingIOError) or monotonic() > deadline:
                        causes.append(f"{path} ({cause.strerror or cause})")
                        break
                yield Event(), monotonic() + _MIN_BACKOFF  # The daemon's backlog is full.
        for path in absent if explain else ():
            if explanation := (yield from explain_deleted_file(path)):
                raise Disconnected(explanation, delivered=False)
        raise Disconnected(f"cannot reach isoportd at {' or '.join(causes)}: start it, or set ISOPORT_SOCKET",
                           delivered=False) from (None if absent else hard_error)

    def connect(self, wait: float) -> Operation[None]:
        """A daemon that is starting or stopping may accept a connection, and then hang up or not answer."""
        deadline, backoff = monotonic() + seconds(wait, 0), _MIN_BACKOFF
        reconnect, self._reconnect = self._reconnect, False
        while True:
            is_last = monotonic() >= deadline
            try:
                self.connection = yield from self._dial(explain=is_last)
                yield from self.connection.hello(self._name)
                break
            except (Disconnected, Timeout) as error:
                is_permanent = isinstance(error.__cause__, OSError)
                if is_last or is_permanent or (isinstance(error, Timeout) and monotonic() >= deadline):
                    raise
            self._hang_up("the attempt to connect failed")
            yield from until(lambda: False, Event(), min(monotonic() + backoff, deadline))
            backoff = min(backoff * 2, _MAX_STARTUP_BACKOFF)
        self._paths, self._reconnect = [os.path.abspath(self.connection.info.path)], reconnect

    def _hang_up(self, reason: str) -> None:
        if connection := self.active:
            connection.end(reason)
            if self.on_hang_up:
                self.on_hang_up(connection)
            self.active = None
            connection.stream.close()

    def _on_end(self, connection: Connection) -> None:
        if connection is self.connection and self._reconnect:
            self._attempt_time, self._backoff = 0, _MIN_BACKOFF
        self._hang_up("")
        self._wake_receivers()

    def _wake_receivers(self) -> None:
        for inbox in self.inboxes:
            inbox.changed.fire()

    # Reconnecting

    def _advance_attempt(self) -> None:
        self._attempt = self._attempt or self._restore()
        try:
            _, self._attempt_time = next(self._attempt)
            return
        except StopIteration:
            pass
        except Error as error:
            self._retry_error = f"; reconnecting: {error}"
        if self.connection.ended:
            self._hang_up("the attempt to reconnect failed")
            self._attempt_time = monotonic() + self._backoff
            self._backoff = min(self._backoff * 2, _MAX_BACKOFF)
        else:
            self._attempt_time, self._retry_error = math.inf, ""
        self._attempt = None
        self._attempt_ended.fire()

    def _restore(self) -> Operation[None]:
        connection = yield from self._dial()
        yield from connection.hello(self._name)
        gap = yield from self.state.restore(connection, self.connection.unconfirmed_posts)
        for inbox in self.inboxes:
            inbox.put(self._make_message(None, Port(0), Sender(0, 0, 0), gap=gap), 0, object())
        while self._deferred:
            self._route(*self._deferred.take_with_size(), object())
        self.connection = connection

    def try_connection(self) -> Operation[Optional[Connection]]:
        """Returns the connection to send on, or None if there is no daemon. Tries to reconnect first."""
        connection = self.connection
        if self._reconnect:
            # An idle program has not noticed a hang-up yet, and would lose its message on the dead socket.
            if not connection.ended and connection.stream.has_hung_up():
                yield from until(lambda: connection.ended, connection.progress, monotonic() + GRACE)
            if self.connection.ended and self._reconnect:
                if not self._attempt:
                    self._advance_attempt()
                yield from until(lambda: not self._attempt, self._attempt_ended, monotonic() + GRACE)
            connection = self.connection
        if connection.ended and (self._attempt or not self._reconnect):
            raise self.disconnected()
        return None if connection.ended else connection

    def require_connection(self) -> Operation[Connection]:
        if not self._reconnect and not self.connection.ended:
            return self.connection
        if connection := (yield from self.try_connection()):
            return connection
        raise self.disconnected()

    def disconnected(self) -> Disconnected:
        return Disconnected(_CLOSED if self.closed else f"{self.connection.ended}{self._retry_error}",
                            delivered=False)

    # Deliveries

    def _deliver(self, connection: Connection, frame: list[Any], size: int) -> None:
        _, port, call, sender, info, value = frame
        name, missed = (info.get("name"), info.get("missed", 0)) if info else (None, 0)
        message = self._make_message(value, Port(port), Sender(*sender[:3]), name, missed, None, call,
                                     connection)
        key = (connection, connection.stream.position)
        if connection is self.connection:
            self._route(message, size, key)
        else:
            self._deferred.put(message, size, key)

    def _route(self, message: Delivery, size: int, key: object) -> None:
        owned = self.state.find(message.port.id)
        if owned and owned.watched and (closed := message.closed):
            owned.watched.discard(closed.id)
        (owned.inbox if owned else self.inbox).put(message, size, key)

    def _update_throttle(self, connection: Connection) -> None:
        if limit := connection.info.mailbox_size:
            buffered = self._deferred.size + sum(inbox.size for inbox in self.inboxes)
            connection.throttle(buffered > (limit // 2 if connection.throttled else limit))

    def _relax_throttle(self) -> None:
        if self.active and self.active.throttled:
            self._update_throttle(self.active)

    def receive(self, inbox: Inbox, timeout: Optional[float] = None,
                can_take: Callable[[], bool] = lambda: True) -> Operation[Any]:
        """The next message, once `can_take` allows; or None once the program has closed the client."""
        deadline = monotonic() + seconds(timeout, math.inf)
        self._relax_throttle()

        def is_ready() -> bool:
            is_over = bool(self.connection.ended) and not self._reconnect
            return self.closing or (can_take() if inbox else is_over)

        if not (yield from until(is_ready, inbox.changed, deadline)):
            raise Timeout(f"no message came within {timeout:g} s")
        if self.closing:
            return None
        if not inbox:
            raise self.disconnected()
        message = inbox.take()
        if message.is_call:
            message._connection.fail_if_dropped(message._call, message, self.wake)
        self._relax_throttle()
        return message

    # Closing

    def flush(self, timeout: Optional[float]) -> Operation[None]:
        connection = self.connection
        deadline = monotonic() + seconds(timeout, connection.info.send_timeout + GRACE)
        if connection.unconfirmed_posts and not connection.ended:
            try:
                yield from connection.sync().wait(deadline, "streamed posts are still waiting for room")
            except Disconnected:
                pass  # `Connection.end` has recorded this in `failures`.
        self.failures.report()

    def stop_receiving(self) -> None:
        self.closing, self._reconnect = True, False
        self._attempt, self._attempt_time = None, math.inf
        self._attempt_ended.fire()
        self._wake_receivers()

    def close(self, timeout: Optional[float]) -> Operation[None]:
        if self._close_begun:
            yield from until(lambda: self.closed, self.inbox.changed, math.inf)
            return
        connection = self.connection
        timeout = seconds(timeout, connection.info.send_timeout + GRACE)
        deadline = monotonic() + timeout
        self._close_begun = True
        self.stop_receiving()
        try:
            yield from self.flush(timeout)
        except Error as error:
            if isinstance(error, Timeout) and not error.failed_posts:
                raise
            yield from self._shut_down(connection, deadline)
            raise
        else:
            yield from self._shut_down(connection, deadline)
        finally:
            self.abort()

    def _shut_down(self, connection: Connection, deadline: float) -> Operation[None]:
        """Waits for the daemon to hang up, so that the client's names are free when `close` returns."""
        progress = connection.progress
        yield from until(lambda: connection.ended or not connection.stream.output, progress, deadline)
        if not connection.ended:
            connection.end_output()
            yield from until(lambda: connection.ended, progress, min(deadline, monotonic() + GRACE))

    def abort(self) -> None:
        self.closed = True
        self._hang_up(_CLOSED)
        self.stop_receiving()
