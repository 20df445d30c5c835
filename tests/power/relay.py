"""Makes the guest's daemon reachable at a socket on the host. So every client and its journal are outside the
guest, and a confirmation counts from the moment at which it has left the guest.

All connections share one virtio port, with init.c at the other end. A packet has a kind, the number of its
connection and a size, and then that much data."""

import contextlib
import itertools
import os
import socket
import struct
import threading

OPEN, DATA, CLOSE, READY = range(4)
HEADER = struct.Struct("<III")
LARGEST_DATA = 16384


class Relay:
    """Lasts for one boot. When the guest is gone, it ends every connection."""

    def __init__(self, port: socket.socket, path: str) -> None:
        self.port, self.path = port, path
        self.is_ready = False
        self.clients: dict[int, socket.socket] = {}
        self.write_lock = threading.Lock()
        self.listener = socket.create_server(path, family=socket.AF_UNIX)
        self.acceptor = threading.Thread(target=self.accept, daemon=True)
        self.reader = threading.Thread(target=self.relay_from_guest, daemon=True)
        self.acceptor.start()
        self.reader.start()

    def close(self) -> None:
        """Call it once the guest is gone."""
        self.reader.join()
        for client in self.clients.values():
            client.close()
        self.listener.close()
        self.port.close()
        os.unlink(self.path)

    def send(self, kind: int, channel: int, data: bytes = b"") -> None:
        with self.write_lock, contextlib.suppress(OSError):
            self.port.sendall(HEADER.pack(kind, channel, len(data)) + data)

    def accept(self) -> None:
        with contextlib.suppress(OSError):
            for channel in itertools.count(1):
                self.clients[channel] = self.listener.accept()[0]
                threading.Thread(target=self.relay_from_client, args=(channel,), daemon=True).start()

    def relay_from_client(self, channel: int) -> None:
        self.send(OPEN, channel)
        with contextlib.suppress(OSError):
            while data := self.clients[channel].recv(LARGEST_DATA):
                self.send(DATA, channel, data)
        self.send(CLOSE, channel)

    def hang_up(self, channel: int) -> None:
        with contextlib.suppress(OSError):
            self.clients[channel].shutdown(socket.SHUT_RDWR)

    def relay_from_guest(self) -> None:
        with contextlib.suppress(ConnectionError), self.port.makefile("rb") as packets:
            while len(header := packets.read(HEADER.size)) == HEADER.size:
                kind, channel, size = HEADER.unpack(header)
                data = packets.read(size)
                if kind == READY:
                    self.is_ready = True
                elif kind == CLOSE:
                    self.hang_up(channel)
                else:
                    with contextlib.suppress(ConnectionError):
                        self.clients[channel].sendall(data)
        self.listener.shutdown(socket.SHUT_RDWR)
        self.acceptor.join()
        for channel in self.clients:
            self.hang_up(channel)
