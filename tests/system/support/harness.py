"""The base class of the system tests: a real daemon on a temporary socket, and ways to talk to it.

    class Counter(harness.SystemTest):
        def test_a_script_prints_to_whoever_ran_it(self):
            self.start_daemon(workers=1, mailbox_size="64KiB")    # only if the defaults will not do
            self.assertEqual(self.run_lua('print(1 + 1)').stdout, "2\\n")

The programs under test are those in $ISOPORT_BUILD (default build/default), or $ISOPORTD and $ISOPORT.
"""

import contextlib
import itertools
import os
import re
import signal
import socket
import subprocess
import tempfile
import textwrap
import time
import unittest
from pathlib import Path
from typing import Any, Callable, Iterator, Optional, Sequence, TypeVar, Union

import wire
from clean_environment import clean_environment
from process_group import ProcessGroup
from wire import DEADLINE

T = TypeVar("T")
Text = Union[str, bytes]

SOURCE = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("ISOPORT_BUILD", SOURCE / "build/default")).absolute()
ISOPORTD = os.path.abspath(os.environ.get("ISOPORTD", BUILD / "isoportd"))
ISOPORT = os.path.abspath(os.environ.get("ISOPORT", BUILD / "isoport"))

# Sanitizers keep freed memory, so tests of resident memory mean nothing under them. Use SANITIZED only in
# tests that measure or cap memory.
SANITIZED = bool(re.search(rb"__[at]san_init", Path(ISOPORTD).read_bytes()))
UNDER_TSAN = b"__tsan_init" in Path(ISOPORTD).read_bytes()

SANITIZER_REPORT = re.compile(r"(ERROR|WARNING|FATAL|SUMMARY): \w+Sanitizer|:\d+:\d+: runtime error: ")


def wait_until(condition: Callable[[], T], what: str = "a condition", deadline: float = DEADLINE) -> T:
    """Polls until `condition` returns a true value, and returns that value."""
    end, pause = time.monotonic() + deadline, 0.001
    while not (value := condition()):
        if time.monotonic() > end:
            raise AssertionError(f"waited {deadline:g} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value


def _as_bytes(text: Text) -> bytes:
    return text.encode() if isinstance(text, str) else text


class Process:
    """A program in the background. Its output goes to files, so it never blocks on printing."""

    def __init__(self, command: Sequence[Any], stem: Path, **popen: Any) -> None:
        self.command = [word if isinstance(word, bytes) else str(word) for word in command]
        self._stdout, self._stderr = stem.with_suffix(".out"), stem.with_suffix(".err")
        with self._stdout.open("wb") as stdout, self._stderr.open("wb") as stderr:
            streams = {"stdin": subprocess.PIPE, "stdout": stdout, "stderr": stderr}
            self.popen = subprocess.Popen(self.command, **{**streams, **popen})
        self.pid = self.popen.pid

    def __repr__(self) -> str:
        return f"{self.command}: status {self.returncode}\n{self.stdout[-2000:]}{self.stderr[-4000:]}"

    @property
    def stdout(self) -> str:
        """Everything that the program has printed so far."""
        return self._stdout.read_bytes().decode(errors="surrogateescape")

    @property
    def stderr(self) -> str:
        return self._stderr.read_bytes().decode(errors="surrogateescape")

    @property
    def lines(self) -> list[str]:
        """The complete lines of `stdout`."""
        return self.stdout.split("\n")[:-1]

    @property
    def returncode(self) -> Optional[int]:
        """The exit status, or None while the program runs."""
        return self.popen.poll()

    def write(self, text: Text) -> None:
        self.popen.stdin.write(_as_bytes(text))
        self.popen.stdin.flush()

    def close_input(self) -> None:
        if self.popen.stdin:
            with contextlib.suppress(BrokenPipeError):
                self.popen.stdin.close()

    def wait_for_output(self, text: str) -> None:
        """Waits until `text` is on the program's standard output or standard error."""
        wait_until(lambda: self.returncode is not None or text in self.stdout + self.stderr, repr(text))
        if text not in self.stdout + self.stderr:
            raise AssertionError(f"ended without printing {text!r}: {self}")

    def wait(self, deadline: float = DEADLINE) -> int:
        """Closes the program's input, waits for the program to end, and returns its exit status."""
        self.close_input()
        try:
            return self.popen.wait(deadline)
        except subprocess.TimeoutExpired:
            self.popen.kill()
            self.popen.wait()
            raise AssertionError(f"still ran after {deadline:g} s: {self}") from None

    def send_signal(self, number: int) -> None:
        self.popen.send_signal(number)

    def stop(self, number: int = signal.SIGTERM) -> int:
        self.send_signal(number)
        return self.wait()

    def kill(self) -> int:
        return self.stop(signal.SIGKILL)

    def resident_bytes(self) -> int:
        return int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    def sleeps_for(self, seconds: float) -> bool:
        """Whether the main thread stays asleep for that long. Other threads are ignored, because
        ThreadSanitizer adds a thread that wakes periodically."""
        def switches() -> list[str]:
            lines = Path(f"/proc/{self.pid}/status").read_text().splitlines()
            return [line for line in lines if "ctxt_switches" in line]

        before = switches()
        time.sleep(seconds)
        return switches() == before

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Daemon(Process):
    killed = False

    @property
    def log(self) -> str:
        return self.stderr

    def kill(self) -> int:
        self.killed = True
        return super().kill()

    def wait_until_ready(self, path: str) -> None:
        def accepts() -> bool:
            if self.returncode is not None:
                raise AssertionError(f"the daemon did not start: {self}")
            with socket.socket(socket.AF_UNIX) as probe:
                probe.settimeout(DEADLINE)
                if probe.connect_ex(path) != 0:
                    return False
                # Wait until the daemon closes the probe, so that no test sees it among the clients.
                probe.shutdown(socket.SHUT_WR)
                while probe.recv(4096):
                    pass
                return True

        wait_until(accepts, f"the daemon to listen on {path}")


class SystemTest(unittest.TestCase):
    """Each test has a folder, a process group, and a daemon that starts when it is first needed.

    A test fails if its daemon does not exit 0 on SIGTERM, or if a sanitizer reports on any of its processes.
    """

    # A subclass's defaults for `start_daemon`, whose arguments override them.
    workers: Optional[int] = None
    limits: dict[str, Any] = {}

    # Every daemon gets this `memory` limit as its first option, so that a runaway test cannot exhaust the
    # machine. A later option overrides the limit. Set None to test the daemon's default, or a limit that the
    # configuration file sets.
    memory_limit: Optional[str] = "512MiB"

    maxDiff = None
    wait_until = staticmethod(wait_until)

    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory(prefix="isoport-")
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.process_group = ProcessGroup()
        self.addCleanup(self.process_group.end)
        self.socket_path = str(self.folder / "isoport.sock")
        # These variables point into the folder, so that no test finds a daemon or state that is not its own.
        self.environment = {
            **clean_environment(os.environ),
            "ISOPORT_SOCKET": self.socket_path,
            "XDG_RUNTIME_DIR": folder.name,
            "XDG_STATE_HOME": str(self.folder / "state-home"),
        }
        self._serial = itertools.count(1)
        self._daemon: Optional[Daemon] = None
        self._observer: Optional[wire.Client] = None

    def leave_descriptors_to_the_daemon(self) -> None:
        """For a test that runs a daemon out of descriptors. A sanitizer that caps memory opens a file in
        /proc ten times a second, and so would now and then take the last one."""
        for name in "ASAN_OPTIONS", "TSAN_OPTIONS":
            self.environment[name] += ":hard_rss_limit_mb=0"

    # Processes

    def _launch(self, kind: type, command: Sequence[Any], env: Optional[dict], popen: dict) -> Any:
        merged = {key: str(value) for key, value in {**self.environment, **(env or {})}.items()
                  if value is not None}
        stem = self.folder / f"process{next(self._serial)}"
        defaults = {"env": merged, "cwd": self.folder, "process_group": self.process_group.id}
        return kind(command, stem, **{**defaults, **popen})

    def _assert_no_sanitizer_report(self, process: Process) -> None:
        if SANITIZER_REPORT.search(process.stderr):
            self.fail(f"a sanitizer reported on {process.command}:\n{process.stderr[-12000:]}")

    def _end_process(self, process: Process) -> None:
        process.kill()
        self._assert_no_sanitizer_report(process)

    def start_program(self, *command: Any, env: Optional[dict] = None, **popen: Any) -> Process:
        """Starts a program, without starting a daemon. `env` adds variables, or removes those set to None."""
        process = self._launch(Process, command, env, popen)
        self.addCleanup(self._end_process, process)
        return process

    def run_program(self, *command: Any, input: Text = b"", deadline: float = DEADLINE,
                    **options: Any) -> Process:
        """Runs a program to its end, without starting a daemon. Takes the options of `start_program`."""
        with tempfile.TemporaryFile(dir=self.folder) as stdin:
            stdin.write(_as_bytes(input))
            stdin.seek(0)
            process = self.start_program(*command, **{"stdin": stdin, **options})
        process.wait(deadline)
        return process

    # The daemon

    def _end_daemon(self, daemon: Daemon) -> None:
        status = daemon.stop()
        self._assert_no_sanitizer_report(daemon)
        if status != 0 and not daemon.killed:
            self.fail(f"the daemon did not exit 0: {daemon}")

    def daemon_options(self) -> list[str]:
        return ["--limit", f"memory={self.memory_limit}"] if self.memory_limit else []

    def launch_daemon(self, *command: Any, env: Optional[dict] = None, **popen: Any) -> Daemon:
        """Runs a daemon's command line, with `memory_limit`, and waits until it listens on `socket_path`."""
        words = []
        for word in command:
            words += [word, *self.daemon_options()] if os.path.basename(str(word)) == "isoportd" else [word]
        self._daemon, self._observer = self._launch(Daemon, words, env, popen), None
        self.addCleanup(self._end_daemon, self._daemon)
        self._daemon.wait_until_ready(self.socket_path)
        return self._daemon

    def start_daemon(self, workers: Optional[int] = None, **limits: Any) -> Daemon:
        command = [ISOPORTD, "--socket", self.socket_path]
        if workers or self.workers:
            command += ["--workers", workers or self.workers]
        for key, value in {**self.limits, **limits}.items():
            command += ["--limit", f"{key}={value}"]
        return self.launch_daemon(*command)

    @property
    def daemon(self) -> Daemon:
        return self.need_daemon()

    def need_daemon(self) -> Daemon:
        """Starts the daemon, unless this test has started one."""
        return self._daemon or self.start_daemon()

    # The raw protocol

    def connect(self, name: Optional[str] = None, hello: bool = True, **hello_params: Any) -> wire.Client:
        self.need_daemon()
        client = wire.Client(self.socket_path, name, hello, **hello_params)
        self.addCleanup(client.close)
        return client

    @property
    def observer(self) -> wire.Client:
        """The connection that `status` and `rows` use. It is opened on first use, and from then on the
        daemon counts it among its clients."""
        self._observer = self._observer or self.connect("observer")
        return self._observer

    def status(self) -> dict:
        return self.observer.request("status")

    def rows(self, listing: str, **wanted: Any) -> list[dict]:
        """The rows of a listing that have the wanted values: `rows("isolates", name="echo")`."""
        return [row for row in self.observer.rows(listing) if wanted.items() <= row.items()]

    def wait_for_state(self, state: str, name: str = "svc") -> dict:
        return self.wait_until(lambda: self.rows("isolates", name=name, state=state),
                               f"{name} to be {state}")[0]

    def wait_for_name(self, name: str) -> int:
        return self.observer.request("lookup", name=name, wait_ms=int(DEADLINE * 1000) - 1000)

    @contextlib.contextmanager
    def refused(self, code: str, *words: str) -> Iterator[dict]:
        """Expects wire.Refused with this code, and these words in its message. Yields the error map,
        which is filled in when the block ends."""
        error: dict = {}
        with self.assertRaises(wire.Refused) as caught:
            yield error
        error.update(caught.exception.error)
        self.assertEqual(error["code"], code, error)
        for word in words:
            self.assertIn(word, error["message"])

    # The command line

    def run_cli(self, *arguments: Any, **options: Any) -> Process:
        """Runs `isoport` to its end. To run it without a daemon, use `run_program(ISOPORT, ...)`."""
        self.need_daemon()
        return self.run_program(ISOPORT, *arguments, **options)

    def start_cli(self, *arguments: Any, **options: Any) -> Process:
        self.need_daemon()
        return self.start_program(ISOPORT, *arguments, **options)

    def cli_output(self, *arguments: Any, **options: Any) -> str:
        """Runs `isoport`, asserts that it succeeds, and returns its standard output."""
        result = self.run_cli(*arguments, **options)
        self.assertEqual(result.returncode, 0, result)
        return result.stdout

    # Lua. Each `source` is a whole script. Its common indentation and a leading newline are dropped.

    def write_file(self, name: str, content: Text) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(_as_bytes(content))
        return path

    def write_lua(self, source: str, name: Optional[str] = None) -> Path:
        text = textwrap.dedent(source).removeprefix("\n")
        return self.write_file(name or f"script{next(self._serial)}.lua", text)

    def run_lua(self, source: str, *arguments: Any, **options: Any) -> Process:
        """Runs a script with `isoport run`, and waits for it to end."""
        return self.run_cli("run", self.write_lua(source), *arguments, **options)

    def start_lua(self, source: str, *arguments: Any, **options: Any) -> Process:
        """Starts a script with `isoport run`, in the background."""
        return self.start_cli("run", self.write_lua(source), *arguments, **options)

    def lua_lines(self, source: str, *arguments: Any, **options: Any) -> list[str]:
        """Runs a script, asserts that it succeeds, and returns the lines that it printed."""
        return self.cli_output("run", self.write_lua(source), *arguments, **options).split("\n")[:-1]

    def spawn_lua(self, source: str, *arguments: Any) -> int:
        """Starts a script with `isoport spawn`, asserts success, and returns the isolate's id."""
        return int(self.cli_output("spawn", self.write_lua(source), *arguments))
