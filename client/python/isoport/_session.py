"""A client's state across its connections: connecting, queueing deliveries, reconnecting and closing.

A session never blocks and takes no lock. Its runner polls the socket of `active`, calls `handle_io` when that
socket is ready or at `wake_time`, and calls `write` after each step of an operation.
"""

from __future__ import annotations

import math
import os
from collections import deque
from contextlib import suppress
from time import monotonic
from typing import Any, Callable, Optional

from ._connection import GRACE, HELLO_TIMEOUT, Connection
from ._errors import Disconnected, Error, Timeout
from ._incoming import IncomingCall
from ._pending import PostFailures
from ._session_state import SessionState
from ._messages import FINISHED, STARTED, Delivery, Inbox, Sender
from ._pid_socket import explain_deleted_file
from ._values import Port
from ._waiting import Operation, Event, seconds, until
from ._work import Consumer, Work

_MIN_BACKOFF, _MAX_BACKOFF = 0.01, 1.0
_MAX_STARTUP_BACKOFF = 0.25
# Seconds after a read during which the client does not look for a Cancel frame before a call or a part.
_FRESH_PERIOD = 0.001
_MAX_READS_PER_POLL = 64
_CLOSED = "the client is closed"


class Session:
    connection: Connection  # The latest connection that was fully set up. Set by `connect`.

    def __init__(self, paths: list[str], name: Optional[str], reconnect: bool, accepts_descriptors: bool,
                 message_class: type[Delivery], client: object) -> None:
        self._paths, self._name, self._reconnect = paths, name, reconnect
        self.accepts_descriptors = accepts_descriptors
        self._message_class, self._client = message_class, client
        # False while a thread of the runner sleeps on the socket, and would miss what another one reads.
        self.may_read: Callable[[], bool] = lambda: True
        self.on_hang_up: Optional[Callable[[Connection], None]] = None  # Runs before a socket is closed.
        self.wake: Callable[[], None] = lambda: None  # Asks the runner to call `write`. Thread-safe.
        self._process = os.getpid()
        self.state = SessionState()
        self.failures = PostFailures()
        self.work = Work()
        self._callbacks: deque[Callable[[], object]] = deque()
        self._wake_pending = False
        self.inbox = Inbox()
        self.inboxes = {self.inbox}  # And one for each `serve`.
        self.active: Optional[Connection] = None  # The open connection, which may still be restoring.
        self.closed = False
        self.closing = False  # Nothing more is received.
        self.close_begun = False
        self._has_left = False
        self._streams_ended = False
        self._last_port = Port(0)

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

    @property
    def reconnects(self) -> bool:
        return self._reconnect

    # For the runner

    @property
    def wake_time(self) -> float:
        return 0 if self.active and self.active.transport.interrupted else self._attempt_time

    def call_soon(self, callback: Callable[[], object]) -> None:
        """Has the next `write` run the callback. Any thread, signal handler or finalizer may call this."""
        self._callbacks.append(callback)
        if not self._wake_pending:
            self._wake_pending = True
            self.wake()

    def _run_callbacks(self) -> None:
        self._wake_pending = False
        while self._callbacks:
            self._callbacks.popleft()()

    def write(self, with_reports: bool = True) -> bool:
        """Reports may be held back only while the program is about to run, and never while it waits."""
        if self._wake_pending or self._callbacks:
            self._run_callbacks()
        if not (connection := self.active):
            return False
        if with_reports and connection.finished:
            connection.queue_reports()
        return connection.write()

    def _read(self, connection: Connection) -> None:
        connection.read()
        if connection.ended:
            self._on_end(connection)
        else:
            self._update_throttle(connection)

    def poll(self) -> None:
        """Reads what has arrived, without waiting, so that a busy program hears of cancellations."""
        connection = self.connection
        if connection is self.active and self.may_read():
            for _ in range(_MAX_READS_PER_POLL):
                self._read(connection)
                if connection.ended or not connection.transport.may_have_more:
                    break

    def poll_if_stale(self) -> bool:
        """Polls, unless the socket has just been read. Returns True if it has polled."""
        if is_stale := monotonic() - self.connection.transport.read_time > _FRESH_PERIOD:
            self.poll()
        return is_stale

    def handle_io(self) -> None:
        if connection := self.active:
            self._read(connection)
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
                    self.active = Connection(path, self.failures, self.accepts_descriptors, self._deliver)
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
            connection.transport.close()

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
            self._deferred.remove(lambda message: message.retained)  # The next attempt gets a new snapshot.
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
            notice = self._message_class(None, Port(0), Sender(0, 0, 0), gap=gap, _client=self._client)
            inbox.put(notice, 0, object())
        while self._deferred:
            self._route(*self._deferred.take_with_size(), object())
        self.connection = connection

    def try_connection(self) -> Operation[Optional[Connection]]:
        """Returns the connection to send on, or None if there is no daemon. Tries to reconnect first."""
        connection = self.connection
        if self._reconnect and connection.is_lost:
            # An idle program has not noticed a hang-up yet, and would lose its message on the dead socket.
            yield from until(lambda: connection.ended, connection.progress, monotonic() + GRACE)
            deadline = monotonic() + GRACE
            # An attempt that an idle program has left may be with a daemon that has died since.
            yield from until(lambda: not self._attempt, self._attempt_ended, deadline)
            if self.connection.ended and self._reconnect and not self._attempt:
                self._advance_attempt()
                yield from until(lambda: not self._attempt, self._attempt_ended, deadline)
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

    def wait_for_reconnection(self, deadline: float) -> Operation[bool]:
        """Returns False if the client does not reconnect, or has not by the deadline."""
        yield from until(lambda: not self._reconnect or not self.connection.ended, self._attempt_ended,
                         deadline)
        return self._reconnect and not self.connection.ended

    def disconnected(self) -> Disconnected:
        return Disconnected(_CLOSED if self.closed else f"{self.connection.ended}{self._retry_error}",
                            delivered=False)

    # Deliveries

    def _deliver(self, connection: Connection, frame: list[Any], size: int, number: int) -> None:
        _, port, call, sender, info, value = frame
        name, missed = (info.get("name"), info.get("missed", 0)) if info else (None, 0)
        if port != self._last_port.id:  # A frozen dataclass is slow to make.
            self._last_port = Port(port)
        message = self._message_class(value, self._last_port, Sender._make(sender[:3]), name, missed, None,
                                      call, connection, number, FINISHED if call else STARTED, self._client)
        if call:
            message._incoming = connection.incoming.setdefault(call, IncomingCall())
        if info and (name is None or len(info) > 1):
            message.method, message.takes_parts = info.get("method"), "stream" in info
            if call and "job" in info:
                message.job, message.attempt, message._state = info["job"], info["attempt"], STARTED
                message.queue, message._is_posted = info.get("queue", name), "posted" in info
            elif "retained" in info:
                message.published = info["published_ms"] / 1000
        key = (connection, number)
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
            buffered = self._deferred.size
            for inbox in self.inboxes:
                buffered += inbox.size
            if connection.throttled or buffered > limit:
                connection.throttle(buffered > (limit // 2 if connection.throttled else limit))

    def _relax_throttle(self) -> None:
        if self.active and self.active.throttled:
            self._update_throttle(self.active)

    def receive(self, inbox: Inbox, consumer: Optional[Consumer], timeout: Optional[float] = None,
                can_take: Optional[Callable[[], bool]] = None) -> Operation[Any]:
        """The next message, once `can_take` allows; or None once the program has closed the client."""
        deadline = math.inf if timeout is None else monotonic() + seconds(timeout, 0)
        if consumer and consumer.post:
            self.work.move_on(consumer)
        while True:
            if not inbox or self.work.orphans or (can_take and not can_take()):
                self._relax_throttle()
                if not (yield from until(lambda: self._can_receive(inbox, can_take), inbox.changed,
                                         deadline)):
                    raise Timeout(f"no message came within {timeout:g} s")
                if not inbox and not self.closing:
                    raise self.disconnected()
            if self.closing:
                return None
            # Without a consumer this is an asyncio `serve`, which checks a call when its task starts.
            if not (message := inbox.peek())._call or not (consumer or message.job):
                break
            self.poll_if_stale()
            if not self._drop_if_unwanted(message, inbox):
                connection = message._connection
                if not consumer or not connection.reports_starts or connection.report_start(message):
                    break
                if not (yield from self.wait_for_start(message, deadline)):
                    raise Timeout(f"the daemon is not reading, so no call could start within {timeout:g} s")
            del message  # Its descriptors must not stay open during the next wait.
        if consumer and len(inbox) == 1 and self.connection.finished:
            self.connection.write_reports()  # With nothing more at hand, the program may not be back soon.
        inbox.take()
        if message._call and not message.job:
            message._connection.fail_if_dropped(message, self.wake)
        elif consumer:
            consumer.post = message
        self._relax_throttle()
        return message

    def wait_for_start(self, call: Delivery, deadline: float) -> Operation[bool]:
        return until(lambda: call._connection.report_start(call), call._connection.progress, deadline)

    def _drop_if_unwanted(self, message: Delivery, inbox: Inbox) -> bool:
        """Drops the inbox's next message if it is cancelled, or if the daemon will hand it out again."""
        connection = message._connection
        if message._incoming and message._incoming.is_cancelled:
            self.work.drop_cancelled(message)
        elif not (connection.is_lost if message.job else connection.ended and connection.reports_starts):
            return False
        inbox.take()
        return True

    def _can_receive(self, inbox: Inbox, can_take: Optional[Callable[[], bool]]) -> bool:
        if self.work.orphans and inbox is self.inbox:
            self.work.end_orphans()
        if inbox:
            return self.closing or not can_take or can_take()
        return self.closing or (bool(self.connection.ended) and not self._reconnect)

    def end_consumer(self, consumer: Consumer, failure: Optional[str] = None) -> None:
        self.work.end_consumer(consumer, failure)
        self.inbox.changed.fire()

    def end_loop(self, loop: object) -> None:
        """Any thread or finalizer may call this."""
        if self.work.loops.pop(loop, None) and self.closing:
            self.call_soon(self.inbox.changed.fire)

    # Returning what the program has not seen

    def return_unseen(self, connection: Connection, ports: Optional[set[int]] = None) -> None:
        """Returns the deliveries to these ports, or else to every port, and takes them out of the inboxes.

        A port's messages all pass through one inbox in order, so the program has seen exactly those that came
        before the first one that is still there.
        """
        def is_returned(message: Delivery) -> bool:
            return message._connection is connection and (ports is None or message.port.id in ports)

        inboxes = (*self.inboxes, self._deferred)
        # This list keeps the messages alive, so that no call among them is failed as dropped.
        returned = [message for inbox in inboxes for message in inbox.unseen() if is_returned(message)]
        first_unseen = {message.port.id: message._number for message in reversed(returned)}
        for inbox in inboxes if returned else ():
            inbox.remove(is_returned)
        for message in returned:
            connection.incoming.pop(message._call, None)
        for port in {*first_unseen, *(owned.port.id for owned in self.state)} if ports is None else ports:
            connection.queue_return(port, first_unseen.get(port))
        self._relax_throttle()

    def leave(self) -> None:
        """Queues the last word on every delivery. The client can still send, but it receives nothing more."""
        self._has_left = True
        self._run_callbacks()
        self.work.end_orphans()
        if (connection := self.active) and connection.can_send:
            self.return_unseen(connection)
            connection.queue_reports()

    def __del__(self) -> None:
        """A client that the program drops returns what it can, ahead of its socket's own finalizer."""
        if self.active and not self._has_left and not self.inherited:
            with suppress(OSError):
                for consumer in self.work.threads:
                    self.work.move_on(consumer)
                self.leave()
                self.write()

    # Closing

    def flush(self, timeout: Optional[float]) -> Operation[None]:
        connection = self.connection
        deadline = monotonic() + seconds(timeout, connection.info.send_timeout + GRACE)
        extend = connection.extended_deadline if timeout is None else None
        if connection.unconfirmed_posts and not connection.ended:
            try:
                yield from connection.sync().wait(deadline, "streamed posts are still waiting for room",
                                                  extend)
            except Disconnected:
                pass  # `Connection.end` has recorded this in `failures`.
        self.failures.report()

    def stop_receiving(self) -> None:
        self.closing, self._reconnect = True, False
        self._attempt, self._attempt_time = None, math.inf
        self._attempt_ended.fire()
        self._wake_receivers()
        if self.active and not self._streams_ended:
            self._streams_ended = True
            self.active.end_streams()

    def close(self, timeout: Optional[float], handler_timeout: Optional[float] = None,
              consumer: Optional[Consumer] = None, raised: Optional[BaseException] = None) -> Operation[None]:
        """Waits for the running handlers, flushes, returns what the program has not seen, and disconnects.

        `timeout` bounds all of it. Without one, the handlers get `handler_timeout`, or else call_timeout.
        `consumer` is the thread or task that closes, and `raised` the exception that it is handling.
        """
        connection = self.connection
        deadline = monotonic() + seconds(timeout, seconds(handler_timeout, connection.info.call_timeout))
        if consumer:
            self.work.move_on(consumer, raised)
            self.work.end_loops_of(consumer)
        self.stop_receiving()
        if self.close_begun:
            yield from until(lambda: self.closed, self.inbox.changed, math.inf)
            return

        def time_left() -> Optional[float]:
            return None if timeout is None else max(deadline - monotonic(), 0)

        self.close_begun = True
        try:
            yield from until(lambda: not self.work.loops or connection.ended, self.inbox.changed, deadline)
            yield from self.flush(time_left())
        except Error as error:
            if isinstance(error, Timeout) and not error.failed_posts:
                raise
            yield from self._shut_down(connection, time_left())
            raise
        else:
            yield from self._shut_down(connection, time_left())
        finally:
            self.abort()

    def _queue_last_frames(self) -> None:
        self.leave()
        if self.active:
            self.active.queue_return(0)

    def _shut_down(self, connection: Connection, timeout: Optional[float]) -> Operation[None]:
        """Waits for the daemon to hang up, so that the client's names are free when `close` returns."""
        deadline = monotonic() + seconds(timeout, connection.info.send_timeout + GRACE)
        progress = connection.progress
        self._queue_last_frames()
        yield from until(lambda: connection.ended or not connection.transport.output, progress, deadline)
        if not connection.ended:
            connection.transport.end_output()
            yield from until(lambda: connection.ended, progress, min(deadline, monotonic() + GRACE))

    def abort(self) -> None:
        """Disconnects without waiting. The last frames are written if the socket has room for them."""
        if self.active and self.active.can_send:
            self._queue_last_frames()
            self.write()
        self.closed = True
        self._hang_up(_CLOSED)
        self.stop_receiving()
