"""Frames over a non-blocking Unix socket.

A signal handler, and so KeyboardInterrupt, can run between any two bytecodes, but not inside a chain of
built-in functions. So each system call is chained, by `map`, to the buffer update that records it, and every
other update is one assignment. The stream then stays consistent wherever an exception is raised.

Passing descriptors needs several updates at once. They are consecutive statements without a call or a loop,
which are the only places where Python 3.10 and later run a signal handler.
"""

from __future__ import annotations

import os
import socket
import weakref
from array import array
from collections import deque
from time import monotonic
from typing import Any, Callable, Optional

from ._descriptors import MAX_DESCRIPTORS, Descriptor, ReceivedBatch

_LENGTH_SIZE = 4
_READ_SIZE = 96 * 1024  # Under the size for which malloc maps fresh pages.
_WRITE_SIZE = 256 * 1024  # The most that is copied for one write while descriptors wait.
_ANCILLARY_SIZE = socket.CMSG_SPACE(MAX_DESCRIPTORS * array("i").itemsize)
_BATCH_FRAME = b"\x92\x0e"  # The frame [14, count], up to its count, which takes one byte.
_BATCH_FRAME_SIZE = _LENGTH_SIZE + len(_BATCH_FRAME) + 1

Handler = Callable[[bytearray, Optional[list[Descriptor]]], None]

_transports: weakref.WeakSet[Transport] = weakref.WeakSet()


def _close_inherited() -> None:
    """A child that kept the sockets open would keep its parent's names alive."""
    for transport in _transports:
        transport.close()


os.register_at_fork(after_in_child=_close_inherited)


def socket_paths(given: Optional[str | os.PathLike[str]]) -> list[str]:
    """Where to look for the daemon, in order."""
    if given is not None:
        return [os.fspath(given)]
    privileged = os.getuid() != os.geteuid() or os.getgid() != os.getegid()
    environment = {} if privileged else dict(os.environ)
    if path := environment.get("ISOPORT_SOCKET"):
        return [path]
    folder = environment.get("XDG_RUNTIME_DIR")
    return ([os.path.join(folder, "isoport.sock")] if folder else []) + ["/run/isoport/isoport.sock"]


class Transport:
    def __init__(self, path: str, accepts_descriptors: bool) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        try:
            self._socket.setblocking(False)
            self._socket.connect(path)
        except BaseException:
            self._socket.close()
            raise
        _transports.add(self)
        self.descriptor = self._socket.fileno()

        self.output = bytearray()
        self.queued = 0  # Bytes ever put in `output`.
        self._input = (bytearray(), 0)  # With the stream position of its first byte.
        self.position = 0  # The stream position of the next frame to handle.
        self.interrupted = False  # Whole frames may be waiting though the socket is not readable.
        self.read_time = 0.0  # When the latest read ended.
        self.may_have_more = False  # Whether that read may have left bytes in the socket.

        self.accepts_descriptors = accepts_descriptors
        # Each batch that is not written yet, with the position of its frame [14, count] in the output.
        self.unsent_batches: deque[tuple[int, list[Descriptor]]] = deque()
        self._unprocessed: list[Any] = []  # What `recvmsg` gave, until it is in `_input` and `_batches`.
        self._batches: dict[int, ReceivedBatch] = {}  # Numbered from 1, in the order of their arrival.
        self._batches_received = 0
        # From the latest [14, count]: the position of the frame after it, the count, and the batch's number.
        self._announced = (-1, 0, 0)

    def close(self) -> None:
        self._socket.close()
        self.unsent_batches.clear()
        self._batches.clear()

    def end_output(self) -> None:
        self._socket.shutdown(socket.SHUT_WR)

    def has_hung_up(self) -> bool:
        """Whether the daemon has gone, even if some of what it sent is still unread."""
        try:
            self._socket.send(b"", socket.MSG_NOSIGNAL)
        except BlockingIOError:
            pass
        except ConnectionError:
            return True
        return False

    @property
    def written(self) -> int:
        return self.queued - len(self.output)

    def queue(self, frame: bytes) -> None:
        data = len(frame).to_bytes(_LENGTH_SIZE, "big") + frame
        self.queued += len(data)
        self.output += data

    def queue_with_batch(self, frame: bytes, batch: list[Descriptor]) -> None:
        announcement = _BATCH_FRAME + bytes([len(batch)])
        data = b"".join(len(one).to_bytes(_LENGTH_SIZE, "big") + one for one in (announcement, frame))
        entry, size = (self.queued, batch), len(data)
        self.queued += size
        self.output += data
        self.unsent_batches += (entry,)

    def write(self) -> None:
        """Writes what fits. A dead peer is left for `read` to find, after its last bytes."""
        if self.unsent_batches and not self._write_batches():
            return
        if self.output:
            sent = map(self._socket.send, (self.output,), (socket.MSG_NOSIGNAL,))
            try:
                any(map(self.output.__delitem__, map(slice, sent)))
            except (BlockingIOError, ConnectionError):
                pass

    def _write_batches(self) -> bool:
        """Writes up to the last batch, and that batch. Returns False if the socket takes no more."""
        batches = self.unsent_batches
        while batches:
            position, batch = batches[0]
            if (ahead := position - self.written) < 0:
                batches.popleft()
                continue
            rights = [] if ahead else [(socket.SOL_SOCKET, socket.SCM_RIGHTS,
                                        array("i", map(Descriptor.fileno, batch)))]
            size = min(ahead or (batches[1][0] - position if len(batches) > 1 else _WRITE_SIZE), _WRITE_SIZE)
            sent = map(self._socket.sendmsg, ([self.output[:size]],), (rights,), (socket.MSG_NOSIGNAL,))
            try:
                any(map(self.output.__delitem__, map(slice, sent)))
            except (BlockingIOError, ConnectionError):
                return False
            except OSError as error:
                if ahead or error.errno is None or self.written != position:  # From a signal handler.
                    raise
                # The kernel refuses the batch. A count of 0 makes the daemon fail that one frame.
                self.output[_BATCH_FRAME_SIZE - 1] = 0
                del batches[0]
        return True

    def _receive_with_batch(self, buffer: bytearray) -> bool:
        """Appends one read to `buffer`. Returns True if it came with descriptors."""
        if not self._unprocessed:
            any(map(self._unprocessed.append, map(self._socket.recvmsg, (_READ_SIZE,), (_ANCILLARY_SIZE,),
                                                  (socket.MSG_CMSG_CLOEXEC,))))
        data, ancillary, flags, _ = self._unprocessed[0]
        is_truncated = bool(flags & int(socket.MSG_CTRUNC))
        batch = None
        if ancillary or is_truncated:
            numbers = [number for _, _, rights in ancillary for number in array("i", rights)]
            batch = ReceivedBatch(numbers, is_truncated)
            self._batches_received += 1
            self._batches[self._batches_received] = batch
        buffer += data
        self._unprocessed = []
        if batch:
            batch.adopt()
        return batch is not None

    def _handle_with_batch(self, frame: bytearray, handle: Handler) -> None:
        """Handles a frame on a connection that accepts descriptors."""
        position, count, number = self._announced
        if frame.startswith(_BATCH_FRAME):
            if position != (following := self.position + _LENGTH_SIZE + len(frame)):
                self._announced = (following, frame[-1], number + (frame[-1] > 0))
        elif position != self.position:
            handle(frame, None)
        elif not count:
            handle(frame, [])
        elif batch := self._batches.get(number):  # Otherwise an interrupted read has handled this frame.
            batch.adopt()
            handle(frame, [] if batch.is_truncated else batch.descriptors)
            del self._batches[number]

    def read(self, handle: Handler) -> bool:
        """Reads once and handles each whole frame, repeating one if interrupted. Returns False at EOF."""
        self.interrupted = True
        buffer, base = self._input
        before, has_batch = len(buffer), False
        try:
            if self.accepts_descriptors:
                has_batch = self._receive_with_batch(buffer)
            else:
                any(map(buffer.extend, map(self._socket.recv, (_READ_SIZE,))))
            alive = len(buffer) > before
        except BlockingIOError:
            alive = True
        except ConnectionError:
            alive = False
        self.may_have_more = has_batch or len(buffer) - before == _READ_SIZE

        offset = self.position - base
        while (start := offset + _LENGTH_SIZE) <= len(buffer):
            end = start + int.from_bytes(buffer[offset:start], "big")
            if end > len(buffer):
                break
            if self.accepts_descriptors:
                self._handle_with_batch(buffer[start:end], handle)
            else:
                handle(buffer[start:end], None)
            offset = end
            self.position = base + end
        if offset:
            self._input = (buffer[offset:], base + offset)
        self.interrupted, self.read_time = False, monotonic()
        return alive
