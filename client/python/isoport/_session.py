"""A client's state across its connections: connecting, queueing deliveries, reconnecting and closing.

It never blocks and takes no lock. Whoever runs it watches the socket of `watched`, calls `pump` when that is
ready or `due` has come, and calls `write` after each step of an operation.
"""

from __future__ import annotations

import math
import os
from time import monotonic
from typing import Any, Callable, Optional

from ._connection import GRACE, HELLO_TIMEOUT, Connection, PostFailures
from ._errors import Disconnected, Error, Timeout
from ._holdings import Holdings
from ._messages import Delivery, Inbox, Sender
from ._pid_socket import explain_deleted_file
from ._values import Port
from ._waiting import Operation, Signal, seconds, until

_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 1.0
_LONGEST_STARTUP_PAUSE = 0.25
_CLOSED = "the client is closed"


class Session:
    connection: Connection  # The last that was complete. Set by `connect`.

    def __init__(self, paths: list[str], name: Optional[str], reconnect: bool,
                 make_message: Callable[..., Delivery]) -> None:
        self._paths, self._name, self._reconnect = paths, name, reconnect
        self._make_message = make_message
        self.on_hang_up: Optional[Callable[[Connection], None]] = None  # Just before its socket is closed.
        self.wake: Callable[[], None] = lambda: None  # From any thread, at any point: has `write` called.
        self._process = os.getpid()
        self.holdings = Holdings()
        self.failures = PostFailures()
        self.inbox = Inbox()
        self.inboxes = {self.inbox}  # And one for each `serve`.
        self.watched: Optional[Connection] = None
        self.closed = False
        self.closing = False  # Nothing more is received.
        self._close_begun = False

        self._attempt: Optional[Operation[None]] = None
        self._attempt_due = math.inf
        self._pause = _FIRST_PAUSE
        self._attempt_ended = Signal()
        self._early = Inbox()  # What arrives during an attempt, and must follow the word of the gap.
        self._obstacle = ""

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

    # For whoever runs it

    @property
    def due(self) -> float:
        return 0 if self.watched and self.watched.stream.interrupted else self._attempt_due

    def write(self) -> bool:
        return self.watched.write() if self.watched else False

    def pump(self) -> None:
        if connection := self.watched:
            connection.read()
            if connection.ended:
                self._on_end(connection)
            else:
                self._bound_buffering(connection)
        if self._attempt or (self._attempt_due < math.inf and monotonic() >= self._attempt_due):
            self._advance_attempt()
        self.write()

    # Connecting

    def _dial(self, explain: bool = False) -> Operation[Connection]:
        """With `explain`, a failure takes the time to find out whether a daemon has lost its socket file."""
        deadline, causes, absent = monotonic() + HELLO_TIMEOUT, [], []
        obstacle: Optional[OSError] = None  # One that no daemon's start would remove.
        for path in self._paths:
            while True:
                try:
                    self.watched = Connection(path, self.failures, self._deliver)
                    return self.watched
                except OSError as cause:
                    if isinstance(cause, (FileNotFoundError, ConnectionRefusedError)):
                        absent.append(path)
                    elif not isinstance(cause, BlockingIOError):
                        obstacle = cause
                    if not isinstance(cause, BlockingIOError) or monotonic() > deadline:
                        causes.append(f"{path} ({cause.strerror or cause})")
                        break
                yield Signal(), monotonic() + _FIRST_PAUSE  # Its backlog is full.
        for path in absent if explain else ():
            if explanation := (yield from explain_deleted_file(path)):
                raise Disconnected(explanation, delivered=False)
        raise Disconnected(f"cannot reach isoportd at {' or '.join(causes)}: start it, or set ISOPORT_SOCKET",
                           delivered=False) from (None if absent else obstacle)

    def connect(self, wait: float) -> Operation[None]:
        """A daemon that is starting or stopping may accept a connection, and then hang up or not answer."""
        deadline, pause = monotonic() + seconds(wait, 0), _FIRST_PAUSE
        reconnect, self._reconnect = self._reconnect, False
        while True:
            is_last = monotonic() >= deadline
            try:
                self.connection = yield from self._dial(explain=is_last)
                yield from self.connection.hello(self._name)
                break
            except (Disconnected, Timeout) as error:
                is_hopeless = isinstance(error.__cause__, OSError)
                if is_last or is_hopeless or (isinstance(error, Timeout) and monotonic() >= deadline):
                    raise
            self._hang_up("the attempt to connect failed")
            yield from until(lambda: False, Signal(), min(monotonic() + pause, deadline))
            pause = min(pause * 2, _LONGEST_STARTUP_PAUSE)
        self._paths, self._reconnect = [os.path.abspath(self.connection.info.path)], reconnect

    def _hang_up(self, reason: str) -> None:
        if connection := self.watched:
            connection.end(reason)
            if self.on_hang_up:
                self.on_hang_up(connection)
            self.watched = None
            connection.stream.close()

    def _on_end(self, connection: Connection) -> None:
        if connection is self.connection and self._reconnect:
            self._attempt_due, self._pause = 0, _FIRST_PAUSE
        self._hang_up("")
        self._wake_receivers()

    def _wake_receivers(self) -> None:
        for inbox in self.inboxes:
            inbox.changed.fire()

    # Reconnecting

    def _advance_attempt(self) -> None:
        self._attempt = self._attempt or self._restore()
        try:
            _, self._attempt_due = next(self._attempt)
            return
        except StopIteration:
            pass
        except Error as error:
            self._obstacle = f"; reconnecting: {error}"
        if self.connection.ended:
            self._hang_up("the attempt to reconnect failed")
            self._attempt_due = monotonic() + self._pause
            self._pause = min(self._pause * 2, _LONGEST_PAUSE)
        else:
            self._attempt_due, self._obstacle = math.inf, ""
        self._attempt = None
        self._attempt_ended.fire()

    def _restore(self) -> Operation[None]:
        connection = yield from self._dial()
        yield from connection.hello(self._name)
        gap = yield from self.holdings.restore(connection, self.connection.unconfirmed_posts)
        for inbox in self.inboxes:
            inbox.put(self._make_message(None, Port(0), Sender(0, 0, 0), gap=gap), 0, object())
        while self._early:
            self._route(*self._early.take_with_size(), object())
        self.connection = connection

    def settled(self) -> Operation[Optional[Connection]]:
        """The connection to send on, or None during a gap. First tries to end a gap, if a daemon is there."""
        connection = self.connection
        if self._reconnect:
            # A program that was idle has not noticed yet, and its message should not go down with the socket.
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

    def ready(self) -> Operation[Connection]:
        if not self._reconnect and not self.connection.ended:
            return self.connection
        if connection := (yield from self.settled()):
            return connection
        raise self.disconnected()

    def disconnected(self) -> Disconnected:
        return Disconnected(_CLOSED if self.closed else f"{self.connection.ended}{self._obstacle}",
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
            self._early.put(message, size, key)

    def _route(self, message: Delivery, size: int, key: object) -> None:
        own = self.holdings.find(message.port.id)
        if own and own.watched and (closed := message.closed):
            own.watched.discard(closed.id)
        (own.inbox if own else self.inbox).put(message, size, key)

    def _bound_buffering(self, connection: Connection) -> None:
        if limit := connection.info.mailbox_size:
            buffered = self._early.size + sum(inbox.size for inbox in self.inboxes)
            connection.throttle(buffered > (limit // 2 if connection.throttled else limit))

    def _relax_throttle(self) -> None:
        if self.watched and self.watched.throttled:
            self._bound_buffering(self.watched)

    def receive(self, inbox: Inbox, timeout: Optional[float] = None,
                may: Callable[[], bool] = lambda: True) -> Operation[Any]:
        """The next message, once `may` allows; or None once the program has closed the client."""
        deadline = monotonic() + seconds(timeout, math.inf)
        self._relax_throttle()

        def decided() -> bool:
            return self.closing or (may() if inbox else bool(self.connection.ended) and not self._reconnect)

        if not (yield from until(decided, inbox.changed, deadline)):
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
                pass  # It is among the failures.
        self.failures.report()

    def stop_receiving(self) -> None:
        self.closing, self._reconnect = True, False
        self._attempt, self._attempt_due = None, math.inf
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
            yield from self._leave(connection, deadline)
            raise
        else:
            yield from self._leave(connection, deadline)
        finally:
            self.abort()

    def _leave(self, connection: Connection, deadline: float) -> Operation[None]:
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
