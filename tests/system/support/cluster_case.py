"""Support for tests of the cluster: several named daemons, connected through a real NATS server."""

import contextlib
import json
import os
import signal
import textwrap
import unittest
from pathlib import Path
from typing import Any, Iterator, Optional

import harness
import wire
from harness import ISOPORT, ISOPORTD
from nats_server import Server

needs_libnats = unittest.skipIf(b"built without libnats" in Path(ISOPORTD).read_bytes(),
                                "the daemon was built without libnats")

ECHO = """
    local iso = require "isoport"
    iso.register("echo", iso.port(function(message) return message end))
"""


@contextlib.contextmanager
def frozen(process: harness.Process) -> Iterator[None]:
    """Keeps the process stopped with SIGSTOP for the duration of the block."""
    process.send_signal(signal.SIGSTOP)
    try:
        os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WNOWAIT)  # SIGSTOP takes effect asynchronously.
        yield
    finally:
        process.send_signal(signal.SIGCONT)


class Node:
    """One daemon of the cluster. `name` is its node name, and `label` names its socket and its folder."""

    def __init__(self, test: "ClusterTest", name: str, label: str, config: dict) -> None:
        self.test, self.name, self.label, self.config = test, name, label, config
        self.path = str(test.folder / f"{label}.sock")

    def write_config(self) -> Path:
        return self.test.write_file(f"{self.label}/isoport.json", json.dumps(self.config))

    def start(self) -> "Node":
        self.test.socket_path = self.path
        self.daemon = self.test.launch_daemon(ISOPORTD, "--socket", self.path,
                                              "--config", self.write_config())
        self.observer = self.connect()
        return self

    def reload(self, **cluster: Any) -> dict:
        self.config["cluster"].update(cluster)
        self.write_config()
        return {heading: words for heading, words in self.observer.request("reload").items() if words}

    def connect(self, **hello_params: Any) -> wire.Client:
        client = wire.Client(self.path, **hello_params)
        self.test.addCleanup(client.close)
        return client

    def serving(self, name: str, **options: Any) -> wire.Client:
        """Returns a new client that has registered `name`. The client's `port` attribute is that port."""
        client = self.connect()
        client.port = client.open()
        client.request("register", name=name, port=client.port, **options)
        return client

    def cli(self, *arguments: Any, **options: Any) -> harness.Process:
        return self.test.run_program(ISOPORT, "--socket", self.path, *arguments, **options)

    def start_cli(self, *arguments: Any) -> harness.Process:
        return self.test.start_program(ISOPORT, "--socket", self.path, *arguments)

    def output(self, *arguments: Any) -> list[str]:
        result = self.cli(*arguments)
        self.test.assertEqual(result.returncode, 0, result)
        return result.lines

    def spawn(self, source: str) -> dict:
        return self.observer.request("spawn", path="/script.lua", source=textwrap.dedent(source))

    def sees(self, name: str) -> dict:
        """Returns the row for node `name` in this node's `nodes` listing, or {} if there is no such row."""
        return next((row for row in self.observer.rows("nodes") if row["name"] == name), {})

    def wait_to_see(self, name: str, **wanted: Any) -> None:
        try:
            harness.wait_until(lambda: wanted.items() <= self.sees(name).items(), f"{name} to have {wanted}")
        except AssertionError as error:
            raise AssertionError(f"{error}: {self.sees(name)}\n{self.daemon.log}") from None

    def wait_for_topic(self, name: str, members: int) -> None:
        """Waits until the topic or pattern has this many members: each local subscriber, and each other
        node that has subscribers. A name in `cluster.topics` has one more, for plain NATS clients."""
        def count() -> int:
            return sum(len(row["ports"]) for row in self.observer.rows("names") if row["name"] == name)

        harness.wait_until(lambda: count() == members, f"{members} members of {name} on {self.name}")


@needs_libnats
class ClusterTest(harness.SystemTest):
    # The nodes' `cluster.timeout`. It is long, so that a node on a busy machine is not taken for dead.
    # None leaves the daemon's default.
    timeout: Optional[str] = "60s"
    nats: Server

    def setUp(self) -> None:
        super().setUp()
        # libnats 3.4 never frees the message that it was reading when its connection broke.
        leaks = self.write_file("leaks", "leak:natsBuf_Create\n")
        self.environment["LSAN_OPTIONS"] = f"suppressions={leaks}:print_suppressions=0"

    def start_nats(self, settings: str = "") -> Server:
        self.nats = Server(self, "nats", settings).start()
        return self.nats

    def start_node(self, name: str, label: Optional[str] = None, limits: Optional[dict] = None,
                   access: tuple = (), **cluster: Any) -> Node:
        if "servers" not in cluster:
            cluster["servers"] = [(self.nats if hasattr(self, "nats") else self.start_nats()).url]
        usual = {"node": name, "export": ["*"], **({"timeout": self.timeout} if self.timeout else {})}
        config = {"cluster": {**usual, **cluster}, "limits": limits or {}, "access": access}
        return Node(self, name, label or name, config).start()

    def join(self, *nodes: Node) -> tuple[Node, ...]:
        """Waits until every node sees all the nodes as up."""
        for node in nodes:
            for other in nodes:
                node.wait_to_see(other.name, state="up")
        return nodes

    def start_three(self, **options: Any) -> tuple[Node, ...]:
        return self.join(*(self.start_node(name, **options) for name in "abc"))

    def start_two(self, **options: Any) -> tuple[Node, ...]:
        return self.join(*(self.start_node(name, **options) for name in "ab"))

    def take(self, client: wire.Client, count: int) -> list:
        return [client.receive().message for _ in range(count)]

    def watch(self, client: wire.Client, port: int) -> None:
        client.request("watch", port=port, listener=client.open())

    def assert_told_closed(self, client: wire.Client, port: int, reason: str) -> None:
        self.assertEqual(client.receive().message, {"closed": wire.port_value(port), "reason": reason})
