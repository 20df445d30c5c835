"""Frames over a non-blocking Unix socket.

A signal handler, and so KeyboardInterrupt, can run between any two bytecodes, but not inside a chain of
built-in functions. So each system call is chained, by `map`, to the buffer update that records it, and every
other update is one assignment. The stream then stays consistent wherever an exception is raised.
"""

from __future__ import annotations

import os
import socket
import weakref
from typing import Callable, Optional

_LENGTH_SIZE = 4
_READ_SIZE = 96 * 1024  # Under the size for which malloc maps fresh pages.

_streams: weakref.WeakSet[Stream] = weakref.WeakSet()


def _close_inherited() -> None:
    """A child that kept the sockets open would keep its parent's names alive."""
    for stream in _streams:
        stream.close()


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


class Stream:
    def __init__(self, path: str) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        try:
            self._socket.setblocking(False)
            self._socket.connect(path)
        except BaseException:
            self._socket.close()
            raise
        _streams.add(self)
        self.descriptor = self._socket.fileno()

        self.output = bytearray()
        self.queued = 0  # Bytes ever put in `output`.
        self._input = (bytearray(), 0)  # With the stream position of its first byte.
        self.position = 0  # The stream position of the next frame to handle.
        self.interrupted = False  # Whole frames may be waiting though the socket is not readable.

    def close(self) -> None:
        self._socket.close()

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
        self.queued += _LENGTH_SIZE + len(frame)
        self.output += len(frame).to_bytes(_LENGTH_SIZE, "big") + frame

    def write(self) -> None:
        """Writes what fits. A dead peer is left for `read` to find, after its last bytes."""
        if self.output:
            sent = map(self._socket.send, (self.output,), (socket.MSG_NOSIGNAL,))
            try:
                any(map(self.output.__delitem__, map(slice, sent)))
            except (BlockingIOError, ConnectionError):
                pass

    def read(self, handle: Callable[[bytearray], None]) -> bool:
        """Reads once and handles each whole frame, repeating one if interrupted. Returns False at EOF."""
        self.interrupted = True
        buffer, base = self._input
        before = len(buffer)
        try:
            any(map(buffer.extend, map(self._socket.recv, (_READ_SIZE,))))
            alive = len(buffer) > before
        except BlockingIOError:
            alive = True
        except ConnectionError:
            alive = False

        offset = self.position - base
        while (start := offset + _LENGTH_SIZE) <= len(buffer):
            end = start + int.from_bytes(buffer[offset:start], "big")
            if end > len(buffer):
                break
            handle(buffer[start:end])
            offset = end
            self.position = base + end
        if offset:
            self._input = (buffer[offset:], base + offset)
        self.interrupted = False
        return alive
