"""A client of the wire protocol, written from docs/protocol.md alone, so that tests see the raw frames."""

import collections
import contextlib
import itertools
import os
import socket
import struct
from typing import Any, NamedTuple, Optional

import msgpack

from rings import Rings

REQUEST, RESULT, POST, CALL, DELIVERY, SWITCH, FINISHED, RETURN, WAITING = range(1, 10)
PART, READ, CANCEL, BEGIN = range(10, 14)
START = 15
PART_OVERHEAD, STREAM_WINDOW = 128, 1 << 20
FOREVER = -1

# libisoport reads the same variable, so the raw client and the C programs of a test use the same transport.
TRANSPORT = os.environ.get("ISOPORT_TRANSPORT", "socket")

# How long anything may take, in seconds. Only a failing test waits this long. For a slow build, such as
# a sanitizer build, $ISOPORT_TEST_SLOWDOWN multiplies it.
DEADLINE = 30.0 * int(os.environ.get("ISOPORT_TEST_SLOWDOWN", 1))


class Raw(bytes):
    """Bytes that go into a frame as they are, instead of being encoded."""


class Result(NamedTuple):
    id: int
    error: Optional[dict]
    value: Any

    @property
    def code(self) -> Optional[str]:
        return self.error["code"] if self.error else None


class Delivery(NamedTuple):
    port: int
    call: int
    sender: list
    info: Optional[dict]
    message: Any


class Refused(Exception):
    """A result that carried an error."""

    def __init__(self, error: dict) -> None:
        super().__init__(error)
        self.error = error


def port_value(port: int) -> msgpack.ExtType:
    return msgpack.ExtType(1, struct.pack(">Q", port))


def capability_value(capability: int) -> msgpack.ExtType:
    return msgpack.ExtType(2, struct.pack(">Q", capability))


def number_of(value: msgpack.ExtType) -> int:
    """The integer inside a port or capability value."""
    return struct.unpack(">Q", value.data)[0]


def encode(value: Any) -> bytes:
    return bytes(value) if isinstance(value, Raw) else msgpack.packb(value)


def part_cost(part: Any) -> int:
    return len(encode(part)) + PART_OVERHEAD


def decode(data: bytes) -> Any:
    return msgpack.unpackb(data, strict_map_key=False)


def with_length(body: bytes) -> bytes:
    return struct.pack(">I", len(body)) + body


def frame(*elements: Any) -> bytes:
    return with_length(bytes([0x90 + len(elements)]) + b"".join(map(encode, elements)))


class Client:
    """One connection. Results and deliveries that are read before they are asked for are kept."""

    def __init__(self, path: str, name: Optional[str] = None, hello: bool = True,
                 transport: str = TRANSPORT, **hello_params: Any) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.rings: Optional[Rings] = None
        self.results: dict[int, list[Result]] = {}
        self.deliveries: collections.deque[Delivery] = collections.deque()
        self.waiting_frames = 0
        self.parts: dict[int, collections.deque] = collections.defaultdict(collections.deque)  # by call id
        self.read_costs: collections.Counter[int] = collections.Counter()  # by delivery number
        self.cancelled: list[int] = []  # delivery numbers
        self._ids = itertools.count(1)
        self._input = bytearray()
        try:
            self.socket.connect(path)
            self.socket.settimeout(DEADLINE)
            self.hello = self._say_hello(name, hello_params) if hello else {}
            if hello and transport == "shm":
                self._try_rings()
        except BaseException:
            self.close()
            raise

    def _say_hello(self, name: Optional[str], params: dict) -> dict:
        id = self.new_id()
        with contextlib.suppress(BrokenPipeError):  # The daemon refused us. `value` reads its reason.
            self.send(REQUEST, id, "hello", {"version": 1, "name": name, **params})
        return self.value(id)

    def close(self) -> None:
        self.socket.close()
        if self.rings:
            self.rings.close()

    def ask_for_rings(self) -> tuple[Result, list[int]]:
        """Requests share_memory, and returns the result and the descriptors that came with it."""
        id = self.start_request("share_memory")
        data, descriptors, _, _ = socket.recv_fds(self.socket, 4096, 1)
        self._input += data
        return self.result(id), descriptors

    def _try_rings(self) -> None:
        result, descriptors = self.ask_for_rings()
        if result.code == "limit":
            return
        rings = Rings(self.socket, descriptors[0], result.value["ring_size"])
        os.close(descriptors[0])
        self.send(SWITCH, 0)
        kind, *rest = decode(self.read_body())
        if kind == RESULT:
            rings.close()
            raise Refused(Result(*rest).error)
        if [kind, *rest] != [SWITCH, 0]:
            raise AssertionError("the daemon did not switch")
        self.go_on_with(rings)

    def go_on_with(self, rings: Rings) -> None:
        """Starts to use the rings, once the daemon's SWITCH frame is read. Any bytes that followed the frame
        on the socket are only wake-ups, so they are dropped."""
        self._input.clear()
        self.rings = rings

    def new_id(self) -> int:
        return next(self._ids)

    def write_some(self, data: bytes) -> int:
        return (self.rings or self.socket).send(data)

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self.write_some(rest):]

    def send(self, *elements: Any) -> None:
        self.write(frame(*elements))

    def _read(self, size: int) -> bytes:
        while len(self._input) < size:
            try:
                data = (self.rings or self.socket).recv(1 << 18)
            except ConnectionResetError:
                data = b""
            if not data:
                raise EOFError("the daemon closed the connection")
            self._input += data
        data = bytes(self._input[:size])
        del self._input[:size]
        return data

    def wait_for_input(self) -> None:
        """Returns when the daemon has written something, and reads none of it."""
        if self.rings:
            self.rings.wait_for_input()
        else:
            self.socket.recv(1, socket.MSG_PEEK)

    def read_body(self) -> bytes:
        """The next frame, undecoded and without its length."""
        return self._read(struct.unpack(">I", self._read(4))[0])

    def decode_frame(self, body: bytes) -> list:
        return decode(body)

    def read_frame(self) -> None:
        """Reads one frame into the attribute for its kind."""
        kind, *rest = self.decode_frame(self.read_body())
        if kind == RESULT:
            self.results.setdefault(rest[0], []).append(Result(*rest))
        elif kind == DELIVERY:
            self.deliveries.append(Delivery(*rest))
        elif kind == WAITING:
            self.waiting_frames += 1
        elif kind == PART:
            self.parts[rest[0]].append(rest[1])
        elif kind == READ:
            self.read_costs[rest[0]] += rest[1]
        elif kind == CANCEL:
            self.cancelled.append(rest[0])

    def next_part(self, id: int) -> Any:
        """The next part of a call, which is not reported as read."""
        while not self.parts[id]:
            if id in self.results:
                raise AssertionError(f"the stream has ended: {self.results[id]}")
            self.read_frame()
        return self.parts[id].popleft()

    def wait_for_cancel(self, delivery: Delivery) -> None:
        while delivery.call not in self.cancelled:
            self.read_frame()

    def result(self, id: int) -> Result:
        while id not in self.results:
            self.read_frame()
        result = self.results[id].pop(0)
        if not self.results[id]:
            del self.results[id]
        return result

    def value(self, id: int) -> Any:
        """The value of a result. Raises Refused if it is an error."""
        result = self.result(id)
        if result.error is not None:
            raise Refused(result.error)
        return result.value

    def receive(self) -> Delivery:
        while not self.deliveries:
            self.read_frame()
        return self.deliveries.popleft()

    # Each start_ method sends a frame and returns its id, for `result` or `value`.

    def start_request(self, method: str, /, **params: Any) -> int:
        id = self.new_id()
        self.send(REQUEST, id, method, params)
        return id

    def start_post(self, to: Any, message: Any, **options: Any) -> int:
        id = self.new_id()
        self.send(POST, id, to, options or None, message)
        return id

    def start_call(self, to: Any, message: Any, **options: Any) -> int:
        id = self.new_id()
        self.send(CALL, id, to, options or None, message)
        return id

    def request(self, method: str, /, **params: Any) -> Any:
        return self.value(self.start_request(method, **params))

    def post(self, to: Any, message: Any, **options: Any) -> None:
        """Posts, and waits until the post is accepted."""
        self.value(self.start_post(to, message, **options))

    def call(self, to: Any, message: Any, **options: Any) -> Any:
        return self.value(self.start_call(to, message, **options))

    def reply(self, delivery: Delivery, value: Any, error: Optional[dict] = None) -> None:
        self.send(RESULT, delivery.call, error, value)

    def open(self, name: Optional[str] = None) -> int:
        """Opens a port, and registers it if a name is given."""
        port = self.request("open")
        if name is not None:
            self.request("register", name=name, port=port)
        return port

    def rows(self, listing: str) -> list[dict]:
        """Returns the rows of every page of a listing."""
        rows, cursor = [], None
        while True:
            page = self.request(listing, cursor=cursor)
            rows += page["rows"]
            cursor = page["next"]
            if cursor is None:
                return rows
