"""A raw client that never blocks for long, and that keeps reading while it waits to write."""

import select
import struct
from typing import Iterator, Optional, Sequence

import rings
from descriptor_case import DescriptorClient


class Link(DescriptorClient):
    def is_ready(self, seconds: float, to_write: bool = False) -> bool:
        return any(select.select([] if to_write else [self.socket], [self.socket] * to_write, [], seconds))

    def take_input(self, seconds: float) -> None:
        """Raises EOFError once the daemon has hung up, and all that it wrote has been taken."""
        ring, size, has_ended = self.rings, len(self._input), False
        if ring:
            ring.words[rings.IN_READER_SLEEPS] = 1
        if self.is_ready(0 if ring and self.ring_has_input() else seconds):
            try:
                data = self.socket.recv(1 << 18)
            except ConnectionResetError:
                data = b""
            has_ended = not data
            self._input += b"" if ring else data
        while ring and self.ring_has_input():
            self._input += ring.recv(1 << 18)
        if has_ended and len(self._input) == size:
            raise EOFError

    def ring_has_input(self) -> bool:
        return self.rings.words[rings.IN_WRITTEN] != self.rings.words[rings.IN_READ]

    def ring_is_full(self) -> bool:
        held = self.rings.words[rings.OUT_WRITTEN] - self.rings.words[rings.OUT_READ]
        return held % (1 << 32) == self.rings.size

    def wait_for_socket(self) -> None:
        while not self.is_ready(0, to_write=True):
            self.take_input(0.001)

    def write_some(self, data: bytes) -> int:
        if not self.rings:
            self.wait_for_socket()
        while self.rings and self.ring_is_full():
            self.take_input(0.001)
        return super().write_some(data)

    def announce(self, descriptors: Sequence[int], count: Optional[int] = None) -> None:
        self.wait_for_socket()
        super().announce(descriptors, count)

    def frames(self) -> Iterator[list]:
        """The whole frames that have been taken."""
        while len(self._input) >= 4 and len(self._input) >= 4 + struct.unpack_from(">I", self._input)[0]:
            yield self.decode_frame(self.read_body())
