"""Runs a real nats-server on loopback, and has a minimal NATS client to talk to it."""

import json
import shutil
import signal
import socket
import ssl
from pathlib import Path
from typing import Any, NamedTuple, Optional

import harness
from wire import DEADLINE

# Debian puts it in /usr/sbin, which is not on an ordinary user's PATH.
PROGRAM = shutil.which("nats-server") or shutil.which("nats-server", path="/usr/sbin")

INBOX = "_INBOX.test"


class Server:
    """A nats-server process. It listens on a free port, and keeps that port across restarts."""

    def __init__(self, test: harness.SystemTest, name: str, settings: str = "") -> None:
        self.test, self.name, self.settings = test, name, settings
        # This socket is bound but never listens. It reserves the port while the server is down.
        self.holder = socket.socket()
        test.addCleanup(self.holder.close)
        self.holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.holder.bind(("127.0.0.1", 0))
        self.port = self.holder.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"nats://{self.address}"

    def write_config(self) -> Path:
        return self.test.write_file(f"{self.name}.conf", f"listen: {self.address}\n{self.settings}\n")

    def start(self) -> "Server":
        if not PROGRAM:
            raise RuntimeError("nats-server is not installed; scripts/test provides it")
        self.process = self.test.start_program(PROGRAM, "--config", self.write_config())
        self.process.wait_for_output("Server is ready")
        return self

    def reload(self, settings: str) -> None:
        self.settings = settings
        self.write_config()
        reloads = self.process.stderr.count("Reloaded server configuration")
        self.process.send_signal(signal.SIGHUP)
        harness.wait_until(lambda: self.process.stderr.count("Reloaded server configuration") > reloads,
                           "NATS to reload")

    def greeting(self) -> dict:
        with socket.create_connection(("127.0.0.1", self.port), DEADLINE) as probe, probe.makefile() as lines:
            return json.loads(lines.readline().removeprefix("INFO "))


def start_cluster(test: harness.SystemTest, count: int, settings: str = "") -> list[Server]:
    routes, servers = [Server(test, "never started") for _ in range(count)], []
    for index, route in enumerate(routes):
        earlier = ", ".join(f'"nats-route://{other.address}"' for other in routes[:index])
        cluster = f"cluster {{name: test, listen: {route.address}, routes: [{earlier}]}}"
        servers.append(Server(test, f"nats{index}", f"{cluster}\n{settings}").start())
    for server in servers:
        harness.wait_until(lambda: len(server.greeting().get("connect_urls", [])) == count, "the routes")
    return servers


class Message(NamedTuple):
    subject: str
    headers: str
    data: bytes


class Client:
    """A client with as much of the NATS protocol as the tests need. It knows nothing of isoport."""

    def __init__(self, server: Server, ca: Optional[Path] = None) -> None:
        """Connects with TLS if `ca` is given, which is the path of the server's CA certificate."""
        self.socket = socket.create_connection(("127.0.0.1", server.port), DEADLINE)
        with self.socket.makefile("rb", buffering=0) as greeting:
            greeting.readline()
        if ca:
            context = ssl.create_default_context(cafile=ca)
            self.socket = context.wrap_socket(self.socket, server_hostname="localhost")
        self.input = self.socket.makefile("rb")
        server.test.addCleanup(self.socket.close)
        server.test.addCleanup(self.input.close)
        self.socket.sendall(b'CONNECT {"verbose": false, "headers": true, "echo": false}\r\n')
        self.messages: list[Message] = []
        self.subscribe(INBOX)

    def _read(self) -> bytes:
        kind, *words = self.input.readline().split()
        if kind in (b"MSG", b"HMSG"):
            body = self.input.read(int(words[-1]) + 2)[:-2]
            split = int(words[-2]) if kind == b"HMSG" else 0
            self.messages.append(Message(words[0].decode(), body[:split].decode(), body[split:]))
        elif kind == b"PING":
            self.socket.sendall(b"PONG\r\n")
        return kind

    def flush(self) -> None:
        self.socket.sendall(b"PING\r\n")
        while self._read() != b"PONG":
            pass

    def subscribe(self, subject: str) -> None:
        self.socket.sendall(f"SUB {subject} {subject}\r\n".encode())
        self.flush()

    def publish(self, subject: str, data: bytes, reply: Optional[str] = None) -> None:
        self.socket.sendall(f"PUB {subject} {reply or ''} {len(data)}\r\n".encode() + data + b"\r\n")

    def receive(self) -> Message:
        while not self.messages:
            self._read()
        return self.messages.pop(0)

    def request(self, subject: str, data: bytes) -> Message:
        self.publish(subject, data, INBOX)
        return self.receive()

    def request_json(self, subject: str, value: Any) -> Any:
        return json.loads(self.request(subject, json.dumps(value).encode()).data)
