"""Builds the benchmark programs, and starts and stops the processes of one measurement."""

import os
import select
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

ACTORS = Path(__file__).resolve().parent / "actors"
PATIENCE_SECONDS = 120

Word = str | int | Path


class Failure(Exception):
    """A measurement gave no result that can be trusted."""


def find(program: str) -> str | None:
    # Debian puts nats-server and mosquitto in /usr/sbin, which is not on an ordinary user's PATH.
    return shutil.which(program) or shutil.which(program, path="/usr/sbin")


@dataclass(frozen=True)
class Peer:
    programs: tuple[str, ...] = ()
    library: str | None = None  # as pkg-config knows it
    make_targets: tuple[str, ...] = ()

    def installed(self) -> bool:
        if self.library and subprocess.run(["pkg-config", "--exists", self.library]).returncode != 0:
            return False
        return all(map(find, self.programs))


PEERS = {
    "nats": Peer(("nats-server",), "libnats", ("nats", "topics-nats")),
    "mosquitto": Peer(("mosquitto",), "libmosquitto", ("topics-mosquitto",)),
    "redis": Peer(("redis-server",), "hiredis", ("redis",)),
    "jetstream": Peer(("nats-server",), "libnats", ("jobs-jetstream",)),
    "redis-streams": Peer(("redis-server",), "hiredis", ("jobs-redis",)),
    "dbus": Peer(("dbus-daemon",), "libsystemd", ("dbus", "services-dbus")),
    "dbus-broker": Peer(("dbus-broker",), "libsystemd", ("dbus-controller", "services-dbus")),
    "zeromq": Peer((), "libzmq", ("zeromq",)),
    "dart": Peer(("dart",), None, ("actors.aot",)),
    "erlang": Peer(("escript",)),
    "lua5.4": Peer(("lua5.4",)),
}


def make(build: Path, programs: list[str]) -> None:
    subprocess.run(["make", "-s", "-C", str(build), *(f"tests/bench/{name}" for name in programs)],
                   stdout=subprocess.DEVNULL, check=True)


def make_programs(build: Path, peers: list[str]) -> None:
    make(build, ["isoport", "idle-clients", "overload", "socket", "actors.so", "jobs-isoport", "slow-disk.so",
                 "services-isoport", "topics-isoport",
                 *(target for peer in peers for target in PEERS[peer].make_targets)])


class Rig(ExitStack):
    """A scratch folder and the processes of one measurement. Leaving the `with` block ends them all."""

    def __init__(self, build: Path, scale: float, product: Path | None = None) -> None:
        super().__init__()
        self.build = build
        self.product = product or build  # the build whose `isoport` runs; an older daemon needs its own
        self.scale = scale
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="isoport-bench-")))
        self.log = self.enter_context(open(self.folder / "log", "a"))
        self.environment = {key: value for key, value in os.environ.items() if not key.startswith("ISOPORT_")}

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))

    def program(self, name: str) -> Path:
        return self.build / "tests/bench" / name

    def failure(self, process: subprocess.Popen[str], what: str) -> Failure:
        return Failure(f"{process.args!r} {what}\n{(self.folder / 'log').read_text(errors='replace')}")

    def start(self, *command: Word, logged: bool = False) -> subprocess.Popen[str]:
        """Errors go to the log, and so does the output if `logged`."""
        process = self.enter_context(subprocess.Popen(
            [str(word) for word in command], env=self.environment, cwd=self.folder, text=True,
            stdin=subprocess.DEVNULL, stdout=self.log if logged else subprocess.PIPE, stderr=self.log))
        self.callback(process.kill)
        return process

    def finish(self, process: subprocess.Popen[str]) -> str:
        try:
            output, _ = process.communicate(timeout=PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            raise self.failure(process, f"did not end within {PATIENCE_SECONDS} s") from None
        if process.returncode != 0:
            raise self.failure(process, f"ended with status {process.returncode}")
        return output

    def run(self, *command: Word) -> str:
        return self.finish(self.start(*command))

    def start_until_ready(self, *command: Word) -> subprocess.Popen[str]:
        """Starts a program that prints "ready" when it is set up, and waits for that."""
        process = self.start(*command)
        assert process.stdout
        readable, _, _ = select.select([process.stdout], [], [], PATIENCE_SECONDS)
        if not readable or process.stdout.readline() != "ready\n":
            raise self.failure(process, "did not get ready")
        return process

    def start_resident(self, *command: Word) -> subprocess.Popen[str]:
        """Like start_until_ready, for a program that must then stay to the end."""
        process = self.start_until_ready(*command)
        self.callback(self.require_running, process)
        return process

    def require_running(self, process: subprocess.Popen[str]) -> None:
        if process.poll() is not None:
            raise self.failure(process, f"ended early, with status {process.returncode}")

    def start_server(self, ready: Callable[[], bool], *command: Word) -> int:
        process = self.start(*command, logged=True)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not ready():
            self.require_running(process)
            if time.monotonic() > deadline:
                raise self.failure(process, "did not get ready")
            time.sleep(0.01)
        return process.pid

    def start_unix_server(self, path: Path, *command: Word) -> int:
        def accepts() -> bool:
            with socket.socket(socket.AF_UNIX) as probe:
                return probe.connect_ex(str(path)) == 0
        return self.start_server(accepts, *command)
