"""The protocol on one connection: requests and results, reports, the window, and streamed posts."""

from __future__ import annotations

import itertools
import math
import weakref
from time import monotonic
from typing import Any, Callable, Optional

from ._errors import (MAX_ERROR_TEXT, Disconnected, Error, Full, Timeout, TooLarge, error_from_wire,
                      error_to_wire)
from ._messages import ConnectionInfo, Delivery
from ._stream import Stream
from ._values import Address, Encoder, Port, decode_frame
from ._waiting import Extension, Operation, Event, milliseconds, seconds, until

REQUEST, RESULT, POST, CALL, DELIVERY = 1, 2, 3, 4, 5
FINISHED, RETURN, WAITING = 7, 8, 9

HELLO_TIMEOUT = 5.0
# Seconds to wait past a timeout for the daemon's own error, which says whether the message was delivered.
GRACE = 0.5
# The first reports of each period go out at once, so a handler that takes over 1 ms is rarely batched.
_REPORT_PERIOD, _UNBATCHED_PER_PERIOD = 0.01, 8
_FRAME_SLACK = 4096
_PROBE_PERIOD = 1.0  # How often a client that waits for the disk checks that the daemon is not frozen.
_ARRAY_OF_4, _ARRAY_OF_5 = b"\x94", b"\x95"


class Pending(Event):
    """An expected result. It outlives a waiter that gives up, and ids never repeat, so replies never mix."""
    __slots__ = ("done", "error", "value", "position", "on_success", "is_post")

    def __init__(self, position: int, on_success: Optional[Callable[[], None]]) -> None:
        super().__init__()
        self.done = False
        self.error: Optional[Error] = None
        self.value: Any = None
        self.position = position
        self.on_success = on_success
        self.is_post = False

    def finish(self, error: Optional[Error], value: Any) -> None:
        self.error, self.value, self.done = error, value, True
        if self.on_success and not error:
            self.on_success()
        self.fire()

    def wait(self, deadline: float, what: object, extend: Extension = None) -> Operation[Any]:
        if not (yield from until(lambda: self.done, self, deadline, extend)):
            raise Timeout(f"the daemon did not answer in time: {what}")
        if self.error:
            raise self.error
        return self.value


class PostFailures:
    """The failures of streamed posts that the next flush must raise."""

    def __init__(self) -> None:
        self.first: Optional[Error] = None

    def add(self, error: Error, count: int) -> None:
        self.first = self.first or error
        self.first.failed_posts += count

    def report(self) -> None:
        error, self.first = self.first, None
        if error:
            if error.failed_posts > 1:
                error.message += f" ({error.failed_posts} streamed posts failed in all)"
                error.args = (error.message,)
            raise error


class Connection:
    def __init__(self, path: str, failures: PostFailures,
                 deliver: Callable[[Connection, list[Any], int, int], None]) -> None:
        self.stream = Stream(path)
        self.info = ConnectionInfo(path, 0, 0, 0, 0, 0, 0)
        self.ended: Optional[str] = None  # Why the connection ended.
        self.progress = Event()  # Output was written, the window has moved, or the connection has ended.
        self.throttled = False
        self._output_ended = False
        self._encode = Encoder().encode
        self._deliver = deliver
        self._ids = itertools.count(1)
        self._pending: dict[int, Pending] = {}
        self._fatal: Optional[Error] = None
        self._failures = failures
        self._last_refused = 0
        self._waiting_time = -math.inf  # When the daemon last said that posts still wait for room.
        self._last_delivery = (-1, 0)  # Its position in the stream, and its number.
        self.finished: list[int] = []  # The numbers of the finished posts that are not reported yet.
        self._period_end, self._unbatched_left = 0.0, 0
        self.returned_ports: set[int] = set()  # Deliveries to these are the daemon's again.
        self.unanswered: dict[int, weakref.ref[Delivery]] = {}  # Calls, kept posts and jobs, by number.
        self._dropped: list[tuple[int, str]] = []
        # Running totals: now, when the last sync was sent, and as acknowledged by a sync's result.
        self._bytes_sent = self._bytes_synced = self._bytes_acked = 0
        self._posts_streamed = self._posts_acked = 0

    @property
    def unconfirmed_posts(self) -> int:
        return self._posts_streamed - self._posts_acked

    @property
    def can_send(self) -> bool:
        return not self.ended and not self._output_ended

    @property
    def is_lost(self) -> bool:
        """Unlike `ended`, this asks the socket, so it knows of a hang-up that has not been read yet."""
        return bool(self.ended) or self.stream.has_hung_up()

    def hello(self, name: Optional[str]) -> Operation[None]:
        path, params = self.info.path, {"version": 1, "name": name, "reports": True}
        try:
            hello = yield from self.request("hello", params, HELLO_TIMEOUT)
        except Disconnected as error:
            raise self._fatal or error from None
        except Timeout:
            raise Timeout(f"the daemon at {path} did not answer within {HELLO_TIMEOUT:g} s") from None
        self.info = ConnectionInfo(path, hello["id"], hello["message_size"], hello["mailbox_size"],
                                   hello["window"], hello["send_timeout_ms"] / 1000,
                                   hello["call_timeout_ms"] / 1000)

    # Input

    def read(self) -> None:
        if not self.stream.read(self._handle):
            cause = f": {self._fatal.message}" if self._fatal else ""
            self.end(f"the daemon at {self.info.path} closed the connection{cause}")

    def _handle(self, data: bytearray) -> None:
        """Must be idempotent, since an interrupted read repeats its last frame."""
        frame = decode_frame(data)
        if frame[0] == DELIVERY:
            position, number = self._last_delivery
            if position != self.stream.position:
                number += 1
                self._last_delivery = (self.stream.position, number)
            if frame[1] not in self.returned_ports:
                self._deliver(self, frame, len(data), number)
        elif frame[0] == RESULT:
            _, number, fields, value = frame
            error = None if fields is None else error_from_wire(fields)
            if pending := self._pending.get(number):
                if error and pending.is_post:  # Unlike a call, it is undelivered by default.
                    error.delivered = fields.get("delivered", False)
                pending.finish(error, value)
                del self._pending[number]
            elif number == 0 and error:
                if fields.get("fatal"):
                    self._fatal = error
                elif value != self._last_refused:
                    self._last_refused = value
                    error.delivered = fields.get("delivered", False)
                    self._failures.add(error, 1)
        elif frame[0] == WAITING:
            self._waiting_time = monotonic()

    def extended_deadline(self) -> float:
        """How long a post that names no timeout may wait, given the daemon's latest word that it waits."""
        return self._waiting_time + self.info.send_timeout + GRACE

    def end(self, reason: str) -> None:
        """Fails all that is in flight. The socket stays open, so the runner can stop polling it first."""
        if self.ended:
            return
        for pending in self._pending.values():
            if not pending.done:
                pending.finish(Disconnected(reason, delivered=self.stream.written > pending.position), None)
        self._pending.clear()
        if self.unconfirmed_posts:
            self._failures.add(Disconnected(f"streamed posts may not have arrived: {reason}"),
                               self.unconfirmed_posts)
        self.ended = reason
        self.progress.fire()

    # Output

    def write(self) -> bool:
        """Returns True if any bytes were written."""
        if self._dropped:
            self._fail_dropped()
        before = len(self.stream.output)
        if not before or self.ended:
            return False
        self.stream.write()
        self.progress.fire()
        return len(self.stream.output) < before

    def drain(self, max_unsent: int, deadline: float, extend: Extension) -> Operation[None]:
        """Waits until at most `max_unsent` bytes are unwritten."""
        output = self.stream.output
        if len(output) > max_unsent:
            yield from until(lambda: self.ended or len(output) <= max_unsent, self.progress, deadline, extend)
            if len(output) > max_unsent:
                self._check_open(delivered=True)
                raise Timeout("the daemon is not reading; what was sent may still arrive")

    def _check_open(self, delivered: bool = False) -> None:
        if self.ended:
            raise Disconnected(self.ended, delivered=delivered)
        if self._output_ended:
            raise Disconnected("the client is closed", delivered=delivered)

    def _check_size(self, size: int, slack: int = 0) -> None:
        if self.info.message_size and size > self.info.message_size + slack:
            raise TooLarge(f"{size} bytes are too many to send (limit message_size, "
                           f"{self.info.message_size} bytes)", delivered=False)

    def _queue(self, frame: bytes) -> None:
        self._check_open()
        self._check_size(len(frame), _FRAME_SLACK)  # The daemon would hang up.
        self.stream.queue(frame)

    def _queue_for_result(self, number: int, frame: bytes,
                          on_success: Optional[Callable[[], None]] = None) -> Pending:
        pending = Pending(self.stream.queued, on_success)
        self._queue(frame)
        self._pending[number] = pending
        return pending

    def _encode_message(self, value: Any) -> bytes:
        message = self._encode(value)
        self._check_size(len(message))
        return message

    def start_request(self, method: str, params: Optional[dict[str, Any]] = None,
                      on_success: Optional[Callable[[], None]] = None) -> Pending:
        self.queue_reports()  # So that a listing shows what the program has finished.
        number = next(self._ids)
        return self._queue_for_result(number, self._encode((REQUEST, number, method, params)), on_success)

    def start_request_with_message(self, method: str, params: dict[str, Any], value: Any) -> Pending:
        """Adds the param `message`, which is encoded and checked like the message of a post."""
        message, number = self._encode_message(value), next(self._ids)
        head = self._encode((REQUEST, number, method, {**params, "message": None}))[:-1]
        return self._queue_for_result(number, head + message)

    def _probe(self, pending: Pending, deadline: float) -> Operation[bool]:
        """Returns True if the daemon answers `pending`, or a request that does nothing, by the deadline."""
        if not self.can_send:
            return False
        probe = self.start_request("throttle", {"on": self.throttled})
        probe.listeners.add(pending.fire)
        return (yield from until(lambda: pending.done or probe.done, pending, deadline))

    def wait_for_disk(self, pending: Pending, what: object, deadline: float = math.inf) -> Operation[Any]:
        """Waits for a result that takes as long as the disk does, provided that the daemon still answers."""
        while not (yield from until(lambda: pending.done, pending,
                                    min(deadline, monotonic() + _PROBE_PERIOD))):
            latest = min(deadline, monotonic() + self.info.call_timeout + GRACE)
            if monotonic() >= deadline or not (yield from self._probe(pending, latest)):
                break
        return (yield from pending.wait(monotonic() + (0 if self.can_send else GRACE), what))

    def request(self, method: str, params: dict[str, Any], timeout: Optional[float] = None,
                on_success: Optional[Callable[[], None]] = None) -> Operation[Any]:
        deadline = monotonic() + seconds(timeout, self.info.call_timeout + GRACE)
        return (yield from self.start_request(method, params, on_success).wait(deadline, method))

    def throttle(self, on: bool) -> None:
        if on != self.throttled and self.can_send:
            self.throttled = True  # If this is interrupted, the throttle must still get turned off.
            self.start_request("throttle", {"on": on})
            self.throttled = on

    # What became of deliveries

    def answer(self, number: int, error: Optional[dict[str, Any]], value: Any) -> None:
        self._queue(_ARRAY_OF_4 + self._encode((RESULT, number, error))[1:] + self._encode_message(value))
        self.unanswered.pop(number, None)

    def fail_post(self, number: int, text: str) -> None:
        if self.can_send:
            self.answer(number, error_to_wire(str(text)[:MAX_ERROR_TEXT]), None)

    def fail_if_dropped(self, message: Delivery, wake: Callable[[], None]) -> None:
        failure = (message._number, "the worker kept the job, and dropped it unfinished" if message.job else
                   "the callee dropped the call unanswered" if message._call else
                   "the receiver kept the post, and dropped it unfinished")

        def on_collected(_: object) -> None:
            """The garbage collector may run this in any thread at any point, so `write` sends the error."""
            self._dropped.append(failure)
            wake()

        self.unanswered[message._number] = weakref.ref(message, on_collected)

    def has_kept_job(self, port: Port) -> bool:
        messages = (reference() for reference in self.unanswered.copy().values())
        return any(message and message.job and message.port == port for message in messages)

    def _fail_dropped(self) -> None:
        while self._dropped and self.can_send:
            number, text = self._dropped.pop()
            self.answer(number, error_to_wire(text), None)

    def queue_reports(self) -> None:
        """Queues a frame for each run of numbers. The daemon ignores what an interruption makes it repeat."""
        if not (numbers := self.finished):
            return
        if self.can_send:
            numbers.sort()
            first = end = numbers[0]
            for number in numbers:
                if number > end:
                    self.stream.queue(self._encode((FINISHED, first, end - first)))
                    first = number
                end = number + 1
            self.stream.queue(self._encode((FINISHED, first, end - first)))
        numbers.clear()

    def write_reports(self) -> None:
        self.queue_reports()
        self.write()

    def reports_are_dense(self) -> bool:
        """Counts one finished post. Returns True if they come so fast that writing each would slow them."""
        if (now := monotonic()) >= self._period_end:
            self._period_end, self._unbatched_left = now + _REPORT_PERIOD, _UNBATCHED_PER_PERIOD
        self._unbatched_left -= 1
        return self._unbatched_left < 0

    def queue_return(self, port: int, first_unseen: Optional[int] = None) -> None:
        """Returns the port's deliveries from number `first_unseen`, or else those that have not been read.

        Port 0 stands for every port, and ends the connection.
        """
        self._fail_dropped()
        self.queue_reports()
        if self.can_send:
            self.returned_ports.add(port)
            last_seen = first_unseen - 1 if first_unseen else self._last_delivery[1]
            self.stream.queue(self._encode((RETURN, last_seen, port)))
            self._output_ended = not port

    # Posts and calls

    def sync(self) -> Pending:
        sent, streamed = self._bytes_sent, self._posts_streamed

        def on_ack() -> None:
            self._bytes_acked = max(self._bytes_acked, sent)
            self._posts_acked = max(self._posts_acked, streamed)
            self.progress.fire()

        pending = self.start_request("sync", None, on_ack)
        self._bytes_synced = sent
        return pending

    def _may_send(self) -> bool:
        """Also makes sure that a sync is in flight while the window is closed, so that it will reopen."""
        if self.ended or self._output_ended:
            return True
        if self._bytes_sent - self._bytes_synced > self.info.window // 4:
            self.sync()
        return self._bytes_sent - self._bytes_acked <= self.info.window

    def _wait_for_window(self, kind: int, to: Address,
                         timeout: Optional[float]) -> Operation[Optional[float]]:
        """Returns the timeout that is left for the message itself."""
        started = monotonic()
        latest = started + seconds(timeout, self.info.call_timeout if kind == CALL else math.inf)
        deadline = latest if timeout is not None else min(latest, started + self.info.send_timeout)
        if not (yield from until(self._may_send, self.progress, deadline,
                                 lambda: min(latest, self.extended_deadline()))):
            raise Full(f"no room to send to {to!r}: a window of earlier messages still waits for room",
                       delivered=False, to=to)
        if timeout is None and (kind == POST or monotonic() < started + GRACE):
            return None
        return max(latest - monotonic(), 0.001)

    def send(self, kind: int, to: Address, value: Any, timeout: Optional[float], options: dict[str, Any],
             streamed: bool = False) -> Operation[Any]:
        """Sends a post or a call. It keeps within the window, so the daemon never stops reading replies."""
        self._check_open()
        message = self._encode_message(value)
        takes_window = kind == CALL or timeout != 0
        if takes_window and not self._may_send():
            timeout = yield from self._wait_for_window(kind, to, timeout)
        if timeout is not None:
            options["timeout_ms"] = milliseconds(seconds(timeout, 0))

        number = 0 if streamed else next(self._ids)
        frame = _ARRAY_OF_5 + self._encode((kind, number, to, options or None))[1:] + message
        if takes_window:
            self._bytes_sent += len(frame) + 4
        if streamed:
            self._queue(frame)
            self._posts_streamed += 1
            return None
        pending = self._queue_for_result(number, frame)
        pending.is_post = kind == POST
        extend = None
        if timeout is None and kind == CALL:
            timeout = self.info.call_timeout
        elif timeout is None:
            timeout, extend = self.info.send_timeout, self.extended_deadline
        deadline = monotonic() + timeout + GRACE
        # A post's own timeout is for room. If a live daemon lets it pass, the post waits for the disk.
        if (kind == POST and not extend and
                not (yield from until(lambda: pending.done, pending, deadline - GRACE / 2)) and
                (yield from self._probe(pending, deadline))):
            return (yield from self.wait_for_disk(pending, to))
        return (yield from pending.wait(deadline, to, extend))
