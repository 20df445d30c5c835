"""A disk with a volatile write cache, which qemu reaches by the NBD protocol.

A write is certain to last only once a later flush has been answered. At a power cut, each block that is still
in the cache is written or lost at random, so later writes may survive where earlier ones do not."""

import contextlib
import random
import socket
import struct
import threading
import time
from typing import Optional

BLOCK = 4096
FLUSH_SECONDS = 0.001

# From the NBD protocol: the old style of greeting, which needs no negotiation, and simple replies.
GREETING = struct.Struct(">8sQQI124x")
OLD_STYLE_MAGIC, HAS_FLAGS, SEND_FLUSH = 0x420281861253, 1, 4
REQUEST = struct.Struct(">IHHQQI")
REPLY, REPLY_MAGIC = struct.Struct(">IIQ"), 0x67446698
READ, WRITE, DISCONNECT, FLUSH = range(4)


class VolatileDisk:
    def __init__(self, image: bytes) -> None:
        self.stable = bytearray(image)
        self.lost_blocks = 0

    def power_on(self, connection: socket.socket, last_flush: Optional[int]) -> None:
        self.connection = connection
        self.visible = bytearray(self.stable)
        self.cache: list[tuple[int, bytes]] = []
        self.flushes_left = last_flush
        self.has_stopped = threading.Event()
        self.server = threading.Thread(target=self.serve, daemon=True)
        self.server.start()

    def stop_at_flush(self, number: int) -> None:
        """The disk will answer nothing from that flush on, where 1 is the next."""
        self.flushes_left = number

    def power_off(self, choices: random.Random) -> None:
        """Call it once qemu is gone."""
        self.server.join()
        self.connection.close()
        survival = choices.choice((0, 0.5, 0.5, 0.9))
        for offset, data in self.cache:
            for start in range(0, len(data), BLOCK):
                if choices.random() < survival:
                    block = data[start:start + BLOCK]
                    self.stable[offset + start:offset + start + len(block)] = block
                else:
                    self.lost_blocks += 1

    def flush(self) -> None:
        time.sleep(FLUSH_SECONDS)
        for offset, data in self.cache:
            self.stable[offset:offset + len(data)] = data
        self.cache.clear()

    def is_last_flush(self) -> bool:
        if self.flushes_left is not None:
            self.flushes_left -= 1
        return self.flushes_left == 0

    def serve(self) -> None:
        with contextlib.suppress(ConnectionError), self.connection.makefile("rb") as requests:
            self.connection.sendall(
                GREETING.pack(b"NBDMAGIC", OLD_STYLE_MAGIC, len(self.stable), HAS_FLAGS | SEND_FLUSH))
            while len(header := requests.read(REQUEST.size)) == REQUEST.size:
                _, _, command, handle, offset, size = REQUEST.unpack(header)
                reply = REPLY.pack(REPLY_MAGIC, 0, handle)
                if command == READ:
                    reply += self.visible[offset:offset + size]
                elif command == WRITE and len(data := requests.read(size)) == size:
                    self.visible[offset:offset + size] = data
                    self.cache.append((offset, data))
                elif command == FLUSH and not self.is_last_flush():
                    self.flush()
                else:
                    break
                self.connection.sendall(reply)
        self.has_stopped.set()
