"""The protocol on one connection: requests and results, reports, the window, and streamed posts."""

from __future__ import annotations

import itertools
import math
import weakref
from collections import deque
from time import monotonic
from typing import Any, Callable, Optional

from ._descriptors import Descriptor
from ._errors import (MAX_ERROR_TEXT, Closed, Disconnected, Error, Full, Limit, Timeout, TooLarge,
                      error_from_wire, error_to_wire)
from ._incoming import IncomingCall, part_cost
from ._messages import ConnectionInfo, Delivery
from ._pending import Pending, PendingStream, PostFailures
from ._transport import Transport
from ._values import Address, Encoder, Packed, Port, decode_frame
from ._waiting import Extension, Operation, Event, milliseconds, seconds, until

REQUEST, RESULT, POST, CALL, DELIVERY = 1, 2, 3, 4, 5
FINISHED, RETURN, WAITING = 7, 8, 9
PART, READ, CANCEL, BEGIN, START = 10, 11, 12, 13, 15

Encoded = tuple[bytes, list[Descriptor]]  # A message, and duplicates of the descriptors in it.

HELLO_TIMEOUT = 5.0
# Seconds to wait past a timeout for the daemon's own error, which says whether the message was delivered.
GRACE = 0.5
# The first reports of each period go out at once, so a handler that takes over 1 ms is rarely batched.
_REPORT_PERIOD, _UNBATCHED_PER_PERIOD = 0.01, 8
_FRAME_SLACK = 4096
_PROBE_PERIOD = 1.0  # How often a client that waits for the disk checks that the daemon is not frozen.
_ARRAY_OF_3, _ARRAY_OF_5 = b"\x93", b"\x95"
_UINT_SIZES = {0xcc: 2, 0xcd: 3, 0xce: 5, 0xcf: 9}  # By the first byte of the msgpack. Smaller ones take 1.
_BUFFERED_DESCRIPTORS = 128  # This many fill the client's queue of messages, as `mailbox_size` bytes do.
_LOST_DESCRIPTORS = "the descriptors were lost, probably at the receiver's limit on open files (ulimit -n)"


class Connection:
    def __init__(self, path: str, failures: PostFailures, accepts_descriptors: bool,
                 deliver: Callable[[Connection, list[Any], int, int], None]) -> None:
        self.transport = Transport(path, accepts_descriptors)
        self.info = ConnectionInfo(path, 0, 0, 0, 0, 0, 0)
        self.ended: Optional[str] = None  # Why the connection ended.
        self.progress = Event()  # Output was written, the window has moved, or the connection has ended.
        self.throttled = False
        self.reports_starts = False  # The daemon asks this of a configured program.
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
        self.incoming: dict[int, IncomingCall] = {}  # The delivered calls that have no answer yet.
        self._dropped: deque[tuple[int, str]] = deque()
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
        return bool(self.ended) or self.transport.has_hung_up()

    def hello(self, name: Optional[str]) -> Operation[None]:
        path, params = self.info.path, {"version": 1, "name": name, "reports": True}
        if self.transport.accepts_descriptors:
            params["descriptors"] = True
        try:
            hello = yield from self.request("hello", params, HELLO_TIMEOUT)
        except Disconnected as error:
            raise self._fatal or error from None
        except Timeout:
            raise Timeout(f"the daemon at {path} did not answer within {HELLO_TIMEOUT:g} s") from None
        self.info = ConnectionInfo(path, hello["id"], hello["message_size"], hello["mailbox_size"],
                                   hello["window"], hello["send_timeout_ms"] / 1000,
                                   hello["call_timeout_ms"] / 1000)
        if hello.get("report_starts"):
            self.reports_starts = True
            self.queue_control(START, 0)

    # Input

    def read(self) -> None:
        if not self.transport.read(self._handle):
            cause = f": {self._fatal.message}" if self._fatal else ""
            self.end(f"the daemon at {self.info.path} closed the connection{cause}")

    def _handle(self, data: bytearray, batch: Optional[list[Descriptor]]) -> None:
        """Must be idempotent, since an interrupted read repeats its last frame.

        `batch` is None for a frame without descriptors, and empty if they were lost.
        """
        frame = decode_frame(data, batch)
        if frame[0] == DELIVERY:
            position, number = self._last_delivery
            if position != self.transport.position:
                number += 1
                self._last_delivery = (self.transport.position, number)
            if frame[1] in self.returned_ports:
                pass
            elif batch is None:
                self._deliver(self, frame, len(data), number)
            elif batch:
                weight = len(batch) * self.info.mailbox_size // _BUFFERED_DESCRIPTORS
                self._deliver(self, frame, len(data) + weight, number)
            else:
                self.fail_delivery(number, _LOST_DESCRIPTORS)
        elif frame[0] == RESULT:
            _, number, fields, value = frame
            error = None if fields is None else error_from_wire(fields)
            if batch == []:
                error, value = Limit(_LOST_DESCRIPTORS), None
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
        elif frame[0] == PART:
            self._handle_part(frame, data, batch)
        elif frame[0] == READ and (call := self.incoming.get(frame[1])):
            call.add_read(self.transport.position, frame[2])
        elif frame[0] == CANCEL and (call := self.incoming.get(frame[1])):
            call.is_cancelled = True
            call.notify()

    def _handle_part(self, frame: list[Any], data: bytearray, batch: Optional[list[Descriptor]]) -> None:
        stream = self._pending.get(frame[1])
        if not isinstance(stream, PendingStream) or stream.done:
            return
        if batch == []:
            stream.finish(Limit(_LOST_DESCRIPTORS), None)
            self.cancel(stream.number)
        else:
            size = len(data) - 2 - _UINT_SIZES.get(data[2], 1)
            stream.parts.append((self.transport.position, part_cost(size, len(batch or ())), frame[2]))
            stream.fire()

    def extended_deadline(self) -> float:
        """How long a post that names no timeout may wait, given the daemon's latest word that it waits."""
        return self._waiting_time + self.info.send_timeout + GRACE

    def end(self, reason: str) -> None:
        """Fails all that is in flight. The socket stays open, so the runner can stop polling it first."""
        if self.ended:
            return
        for pending in self._pending.values():
            if not pending.done:
                was_written = self.transport.written > pending.position
                pending.finish(Disconnected(reason, delivered=was_written), None)
        self._pending.clear()
        if self.unconfirmed_posts:
            self._failures.add(Disconnected(f"streamed posts may not have arrived: {reason}"),
                               self.unconfirmed_posts)
        self.ended = reason
        self.progress.fire()
        self._notify_incoming()

    def _notify_incoming(self) -> None:
        for call in self.incoming.values():
            call.notify()

    def end_streams(self) -> None:
        """For a closing client: cancels the streams that it reads, and wakes those that it emits."""
        for pending in list(self._pending.values()):
            if isinstance(pending, PendingStream) and not pending.done:
                pending.finish(Closed("the stream was cancelled, since the client is closing"), None)
                self.cancel(pending.number)
        self._notify_incoming()

    # Output

    def write(self) -> bool:
        """Returns True if any bytes were written."""
        if self._dropped:
            self._fail_dropped()
        before = len(self.transport.output)
        if not before or self.ended:
            return False
        self.transport.write()
        if self.progress.listeners:
            self.progress.fire()
        return len(self.transport.output) < before

    def drain(self, max_unsent: int, deadline: float, extend: Extension) -> Operation[None]:
        """Waits until at most `max_unsent` bytes are unwritten."""
        output = self.transport.output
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

    def _queue(self, frame: bytes, batch: Optional[list[Descriptor]] = None) -> None:
        if self.ended or self._output_ended or len(frame) > self.info.message_size:
            self._check_open()
            self._check_size(len(frame), _FRAME_SLACK)  # The daemon would hang up.
        if batch:
            self.transport.queue_with_batch(frame, batch)
        else:
            self.transport.queue(frame)

    def queue_control(self, *frame: int) -> None:
        """Queues a frame that has no result, and that does not matter once the connection has ended."""
        if self.can_send:
            self.transport.queue(self._encode(frame))

    def _queue_for_result(self, number: int, frame: bytes,
                          on_success: Optional[Callable[[], None]] = None) -> Pending:
        pending = Pending(self.transport.queued, on_success)
        self._queue(frame)
        self._pending[number] = pending
        return pending

    def encode_message(self, value: Any) -> Encoded:
        batch: list[Descriptor] = []
        message = self._encode(value, batch)
        if len(message) > self.info.message_size:
            self._check_size(len(message))
        return message, batch

    def start_request(self, method: str, params: Optional[dict[str, Any]] = None,
                      on_success: Optional[Callable[[], None]] = None) -> Pending:
        self.queue_reports()  # So that a listing shows what the program has finished.
        number = next(self._ids)
        return self._queue_for_result(number, self._encode((REQUEST, number, method, params)), on_success)

    def start_request_with_message(self, method: str, params: dict[str, Any], value: Any) -> Pending:
        """Adds the param `message`, which is encoded and checked like the message of a post."""
        message, number = self._encode(value), next(self._ids)
        self._check_size(len(message))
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

    def report_start(self, message: Delivery) -> bool:
        """Returns True once the Start frame is written, and the call may run. If the program dies, the daemon
        hands the calls that have no such frame to its successor."""
        call = message._incoming
        assert call
        if not call.start_position:
            self.queue_control(START, message._call)
            call.start_position = self.transport.queued
            self.write()
        return bool(self.ended) or self.transport.written >= call.start_position

    def answer(self, number: int, error: Optional[dict[str, Any]], value: Any) -> None:
        call = self.incoming.get(number)
        if not (call and call.is_abandoned):
            batch: list[Descriptor] = []
            frame = self._encode((RESULT, number, error, None if isinstance(value, Packed) else value), batch)
            if isinstance(value, Packed):
                frame = frame[:-1] + value.data
            if len(frame) > self.info.message_size:  # Only then can the value be too large.
                self.encode_message(value)
            self._queue(frame, batch)
        self.unanswered.pop(number, None)
        if call:
            call.is_answered = True
            del self.incoming[number]
            call.notify()

    def queue_part(self, number: int, part: Encoded) -> None:
        self._queue(_ARRAY_OF_3 + self._encode((PART, number))[1:] + part[0], part[1])

    def fail_delivery(self, number: int, text: str) -> None:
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
            number, text = self._dropped.popleft()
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
                    self.transport.queue(self._encode((FINISHED, first, end - first)))
                    first = number
                end = number + 1
            self.transport.queue(self._encode((FINISHED, first, end - first)))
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
            self.transport.queue(self._encode((RETURN, last_seen, port)))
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

    def cancel(self, number: int) -> None:
        """Cancels a call of this client's, whose parts and result are then ignored."""
        self.queue_control(CANCEL, number)
        self._pending.pop(number, None)

    def send(self, kind: int, to: Address, value: Any, timeout: Optional[float], options: dict[str, Any],
             streamed: bool = False, stream: Optional[PendingStream] = None) -> Operation[Any]:
        """Sends a post or a call. It keeps within the window, so the daemon never stops reading replies.

        It waits for the result, except for a `streamed` post, and for a call whose result goes to `stream`.
        """
        self._check_open()
        message, batch = self.encode_message(value)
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
            self._queue(frame, batch)
            self._posts_streamed += 1
            return None
        pending = stream or Pending(0, None)
        pending.position, pending.is_post = self.transport.queued, kind == POST
        try:
            self._queue(frame, batch)
            del batch  # The duplicates close as soon as they are written.
            self._pending[number] = pending
            if stream:
                stream.connection, stream.number = self, number
                stream.deadline = monotonic() + seconds(timeout, math.inf) + GRACE
                return None
            if kind == POST:
                return (yield from self._wait_for_acceptance(pending, to, timeout))
            deadline = monotonic() + (self.info.call_timeout if timeout is None else timeout) + GRACE
            return (yield from pending.wait(deadline, to))
        except BaseException:
            if kind == CALL and not pending.done:
                self.cancel(number)
            pending.error = None  # Its traceback would form a reference cycle, which holds `value`.
            raise

    def _wait_for_acceptance(self, pending: Pending, to: Address, timeout: Optional[float]) -> Operation[Any]:
        if timeout is None:
            return pending.wait(monotonic() + self.info.send_timeout + GRACE, to, self.extended_deadline)
        return self._wait_for_timed_post(pending, to, monotonic() + timeout + GRACE)

    def _wait_for_timed_post(self, pending: Pending, to: Address, deadline: float) -> Operation[Any]:
        """A post's own timeout is for room. If a live daemon lets it pass, the post waits for the disk."""
        if (not (yield from until(lambda: pending.done, pending, deadline - GRACE / 2)) and
                (yield from self._probe(pending, deadline))):
            return (yield from self.wait_for_disk(pending, to))
        return (yield from pending.wait(deadline, to))
