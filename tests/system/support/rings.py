"""The shared-memory transport, written from docs/protocol.md alone.

A bell is a byte on the socket that wakes the other side. This client never spins: it sends a bell after every
read and write, and sets its own sleep flag before it waits.
"""

import contextlib
import mmap
import os
import socket

HEADER_SIZE, SPACING = 4096, 128

# Indexes of the 32-bit words in the header. OUT is the ring to the daemon, and IN the ring from it.
(OUT_WRITTEN, OUT_WRITER_SLEEPS, OUT_READ, OUT_READER_SLEEPS,
 IN_WRITTEN, IN_WRITER_SLEEPS, IN_READ, IN_READER_SLEEPS) = (index * SPACING // 4 for index in range(8))


class Rings:
    """Has the `send` and `recv` of a socket, and replaces the socket once both sides have switched."""

    def __init__(self, connection: socket.socket, descriptor: int, size: int) -> None:
        self.socket, self.size = connection, size
        self.memory = mmap.mmap(descriptor, HEADER_SIZE + 2 * size)
        self.words = memoryview(self.memory).cast("I")
        self.has_ended = False

    def close(self) -> None:
        self.words.release()
        self.memory.close()

    def ring_bell(self) -> None:
        # socket.send would wait for room until its timeout. A full socket already holds a bell.
        with contextlib.suppress(BlockingIOError):
            os.write(self.socket.fileno(), b"\0")

    def _ask_for_bell(self, flag: int) -> None:
        self.words[flag] = 1
        os.sched_yield()  # Python has no memory fence, but this system call acts as a fence.

    def _wait_for_bell(self) -> None:
        try:
            self.has_ended = not self.socket.recv(4096)
        except ConnectionResetError:
            self.has_ended = True

    def _held(self, written: int, read: int) -> int:
        return (self.words[written] - self.words[read]) % (1 << 32)

    def send(self, data: bytes) -> int:
        while (room := self.size - self._held(OUT_WRITTEN, OUT_READ)) == 0:
            if self.has_ended:
                raise BrokenPipeError
            self._ask_for_bell(OUT_WRITER_SLEEPS)
            if self._held(OUT_WRITTEN, OUT_READ) == self.size:
                self._wait_for_bell()
        offset = self.words[OUT_WRITTEN] % self.size
        count = min(len(data), room, self.size - offset)
        self.memory[HEADER_SIZE + offset:HEADER_SIZE + offset + count] = data[:count]
        self.words[OUT_WRITTEN] = (self.words[OUT_WRITTEN] + count) % (1 << 32)
        with contextlib.suppress(ConnectionError):  # a daemon that polls may have read, and closed already
            self.ring_bell()
        return count

    def wait_for_input(self) -> int:
        """Returns how many bytes can be read, which is 0 only at the end."""
        while (held := self._held(IN_WRITTEN, IN_READ)) == 0 and not self.has_ended:
            self._ask_for_bell(IN_READER_SLEEPS)
            if self._held(IN_WRITTEN, IN_READ) == 0:
                self._wait_for_bell()
        return held

    def recv(self, most: int) -> bytes:
        held = self.wait_for_input()
        offset = self.words[IN_READ] % self.size
        start = HEADER_SIZE + self.size + offset
        data = self.memory[start:start + min(most, held, self.size - offset)]
        self.words[IN_READ] = (self.words[IN_READ] + len(data)) % (1 << 32)
        with contextlib.suppress(ConnectionError):
            self.ring_bell()
        return data
