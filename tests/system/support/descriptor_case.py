"""Support for tests of descriptors: a raw client that passes them, written from docs/protocol.md alone."""

import collections
import contextlib
import errno
import os
import select
import socket
import struct
from typing import Any, NamedTuple, Optional, Sequence

import msgpack

import wire
from protocol_case import ProtocolTest

DESCRIPTORS, EXT_DESCRIPTOR = 14, 98


class Fd(NamedTuple):
    """A descriptor in a message. The test owns those that it receives."""
    number: int


def index_value(index: int) -> msgpack.ExtType:
    return msgpack.ExtType(EXT_DESCRIPTOR, struct.pack(">Q", index))


def replace(value: Any, convert) -> Any:
    if isinstance(value, (Fd, msgpack.ExtType)):
        return convert(value)
    if isinstance(value, dict):
        return {key: replace(item, convert) for key, item in value.items()}
    return [replace(item, convert) for item in value] if isinstance(value, (list, tuple)) else value


class BatchSocket(socket.socket):
    """Its `recv` queues the batches that come with the bytes."""

    def __init__(self, fileno: int) -> None:
        super().__init__(fileno=fileno)
        self.settimeout(wire.DEADLINE)
        self.batches: collections.deque[list[int]] = collections.deque()

    def recv(self, size: int, flags: int = 0) -> bytes:
        if flags:
            return super().recv(size, flags)
        data, descriptors, _, _ = socket.recv_fds(self, size, 253)
        if descriptors:
            self.batches.append(descriptors)
        return data


class DescriptorClient(wire.Client):
    """Sends each Fd in a frame as a descriptor, and gives each that it receives as an Fd."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._batch: list[int] = []
        self.lost_batches = 0
        super().__init__(*arguments, **options)
        self.socket = BatchSocket(self.socket.detach())
        if self.rings:
            self.rings.socket = self.socket

    def announce(self, descriptors: Sequence[int], count: Optional[int] = None) -> None:
        announcement = wire.frame(DESCRIPTORS, len(descriptors) if count is None else count)
        socket.send_fds(self.socket, [b"\0" if self.rings else announcement], descriptors)
        if self.rings:
            self.write(announcement)

    def send(self, *elements: Any) -> None:
        batch: list[int] = []

        def index(value):
            if not isinstance(value, Fd):
                return value
            batch.append(value.number)
            return index_value(len(batch) - 1)

        elements = replace(elements, index)
        if batch:
            self.announce(batch)
        super().send(*elements)

    def decode_frame(self, body: bytes) -> list:
        def resolve(value):
            return Fd(batch[wire.number_of(value)]) if batch and value.code == EXT_DESCRIPTOR else value

        batch, self._batch = self._batch, []
        frame = replace(wire.decode(body), resolve)
        if frame == [DESCRIPTORS, 0]:
            self.lost_batches += 1
        elif frame[0] == DESCRIPTORS and isinstance(self.socket, BatchSocket):  # or else for the rings
            while self.rings and not self.socket.batches:
                self.socket.recv(4096)
            self._batch = self.socket.batches.popleft()
            assert len(self._batch) == frame[1]
        return frame


def lingering_socket(stack: contextlib.ExitStack) -> socket.socket:
    """A loopback socket whose last close blocks until the stack is closed, since its peer never reads."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        sender = socket.socket()
        sender.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        sender.connect(listener.getsockname())
        stack.enter_context(listener.accept()[0])
    sender.setblocking(False)
    with contextlib.suppress(BlockingIOError):
        while True:
            sender.send(bytes(4096))
    sender.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 2 * int(wire.DEADLINE)))
    return sender


class Pipe:
    """Tests send `end`, the writing end. The reading end then shows when its last copy is closed."""

    def __init__(self) -> None:
        self.reader, writer = os.pipe()
        self.end = Fd(writer)
        self._open = [self.reader, writer]

    def let_go(self) -> None:
        if self.end.number in self._open:
            os.close(self._open.pop())

    def close(self) -> None:
        while self._open:
            os.close(self._open.pop())

    def is_held(self) -> bool:
        self.let_go()
        return not select.select([self.reader], [], [], 0)[0]

    def read_to_end(self) -> bytes:
        """Returns what was written, once no process has the writing end."""
        self.let_go()
        data = b""
        while select.select([self.reader], [], [], wire.DEADLINE)[0]:
            if not (more := os.read(self.reader, 4096)):
                return data
            data += more
        raise OSError(errno.ETIMEDOUT, "somebody still has the pipe open")


def write_and_close(descriptor: Fd, data: bytes = b"") -> None:
    os.write(descriptor.number, data)
    os.close(descriptor.number)


class DescriptorTest(ProtocolTest):
    def client(self, name: Optional[str] = None, descriptors: bool = True, **hello: Any) -> DescriptorClient:
        self.need_daemon()
        client = DescriptorClient(self.socket_path, name, descriptors=descriptors, **hello)
        self.addCleanup(client.close)
        return client

    def server(self, name: str, **hello: Any) -> DescriptorClient:
        client = self.client(name, **hello)
        client.port = client.open(name)
        return client

    def member(self, pool: str, **hello: Any) -> DescriptorClient:
        client = self.client(**hello)
        client.port = client.open()
        client.request("register", name=pool, port=client.port, kind="pool")
        return client

    def pipe(self) -> Pipe:
        pipe = Pipe()
        self.addCleanup(pipe.close)
        return pipe

    def wait_for_count(self, count: int) -> None:
        self.wait_until(lambda: self.status()["descriptors"] == count, f"the daemon to hold {count}")

    def assert_closed(self, *pipes: Pipe, written: bytes = b"") -> None:
        """Asserts that the daemon closes the pipes, and that its count comes back to 0."""
        for pipe in pipes:
            self.assertEqual(pipe.read_to_end(), written)
        self.wait_for_count(0)
