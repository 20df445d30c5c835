"""Plays a round: starts the participants, harms them at random, lets them come to rest, and counts the
daemon's descriptors. Then it loads the daemon again, and stops it."""

import contextlib
import os
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Callable

import harness
import wire
from build_tree import SOURCE
from durable.journal import Journal, read_records
from services import checker, contract

STEP_SECONDS = 0.02
IMPORT_PATH = os.pathsep.join(str(SOURCE / folder)
                              for folder in ("tests/chaos", "tests/system/support", "client/python"))


class Conductor:
    def __init__(self, test: harness.SystemTest, journal: Journal, seed: int) -> None:
        self.test, self.journal, self.random = test, journal, random.Random(seed)
        self.quiet_file = journal.path.with_name("quiet")
        self.processes: dict[str, harness.Process] = {}
        self.reliefs: list[tuple[int, Callable[[], object]]] = []
        self.step = 0
        test.launch_daemon(harness.ISOPORTD, "--config", Path(__file__).with_name("isoport.json"),
                           "--workers", self.random.choice((1, 2, 4)))
        self.link = wire.Client(test.socket_path, "conductor", transport="socket")
        self.scribe = wire.Client(test.socket_path, "scribe", transport="socket")
        self.scribe.open("scribe")
        self.scribe.socket.settimeout(None)
        self.scribe_thread = threading.Thread(target=self.write_for_isolates, daemon=True)
        self.scribe_thread.start()
        self.descriptors_at_start = len(self.open_files())

    def close(self) -> None:
        self.test.daemon.kill()
        self.scribe_thread.join(wire.DEADLINE)
        self.link.close()
        self.scribe.close()

    def write_for_isolates(self) -> None:
        with contextlib.suppress(EOFError):
            while True:
                self.journal.note(**self.scribe.receive().message)

    # The participants

    def check_exit(self, name: str) -> None:
        process = self.processes.pop(name)
        if process.wait() not in (0, -signal.SIGKILL, -signal.SIGTERM):
            self.journal.note("error", text=f"{name}: {process}")

    def fill_places(self) -> None:
        for name in contract.PROCESSES:
            if name in self.processes and self.processes[name].returncode is not None:
                self.check_exit(name)
            if name not in self.processes:
                module = "services.raw_peer" if name.startswith("raw") else "services.library_peer"
                self.processes[name] = self.test.start_program(
                    sys.executable, "-B", "-m", module, self.journal.path, self.test.socket_path, name,
                    self.random.getrandbits(48), env={"PYTHONPATH": IMPORT_PATH}, stdin=subprocess.DEVNULL)

    def connected(self) -> dict[int, int]:
        """The id of each client that serves, by its pid."""
        owners = {row["owner"] for row in self.link.rows("ports")}
        return {row["pid"]: row["id"] for row in self.link.rows("clients") if row["id"] in owners}

    def begin(self) -> None:
        def have_connected() -> bool:
            self.fill_places()
            return {process.pid for process in self.processes.values()} <= self.connected().keys()

        self.quiet_file.unlink(missing_ok=True)
        harness.wait_until(have_connected, "the processes to connect")

    # Harms. None waits for its result, so that the next races with it.

    def later(self, relief: Callable[[], object]) -> None:
        self.reliefs.append((self.step + self.random.choice((1, 2, 4, 8)), relief))

    def relieve(self, until: float) -> None:
        due = [relief for step, relief in self.reliefs if step <= until]
        self.reliefs = [(step, relief) for step, relief in self.reliefs if step > until]
        for relief in due:
            relief()

    def harm_process(self) -> None:
        process = self.processes[self.random.choice(contract.PROCESSES)]
        if process.pid not in self.connected():  # or it might never get to work
            return
        harm = self.random.choice((signal.SIGCONT, signal.SIGCONT, signal.SIGKILL, signal.SIGTERM))
        if harm == signal.SIGCONT or self.random.random() < 0.5:  # so that the harm meets a backlog
            process.send_signal(signal.SIGSTOP)
            self.later(lambda: [process.send_signal(each) for each in (harm, signal.SIGCONT)])
        else:
            process.send_signal(harm)

    def harm_isolate(self) -> None:
        ask, name = self.link.start_request, self.random.choice(contract.ISOLATES)
        ids = [row["id"] for row in self.link.rows("isolates") if row["name"] == name and row["id"]]
        handle = ids and self.link.result(ask("isolate", id=self.random.choice(ids))).value
        if not handle:
            ask("start", name=name)
            return
        pausing, ending = ({"isolate": handle["control_port"], "capability": handle[right]}
                           for right in ("pause_capability", "terminate_capability"))
        harm = self.random.choice((
            lambda: None,
            lambda: ask("reload_isolate", name=name),
            lambda: ask("reload_isolate", name=name),
            lambda: ask("reload_isolate", name=name, source="error('on purpose')"),
            lambda: ask("kill", priority="immediate", **ending),
            lambda: ask("stop", **ending)))
        if self.random.random() < 0.5:  # so that the harm meets a backlog
            ask("pause", **pausing)
            self.later(lambda: (harm(), ask("resume", **pausing)))
        else:
            harm()

    def freeze_daemon(self) -> None:
        self.test.daemon.send_signal(signal.SIGSTOP)
        time.sleep(self.random.uniform(0, 0.05))
        self.test.daemon.send_signal(signal.SIGCONT)

    def rage(self, steps: int) -> None:
        harms = {self.harm_isolate: 25, self.harm_process: 12, self.freeze_daemon: 1, lambda: None: 62}
        for _ in range(steps):
            self.step += 1
            self.relieve(self.step)
            self.random.choices(list(harms), list(harms.values()))[0]()
            self.fill_places()
            time.sleep(STEP_SECONDS)
        self.relieve(float("inf"))

    # The end

    def open_files(self) -> list[str]:
        files = []
        for path in Path(f"/proc/{self.test.daemon.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                files.append(os.readlink(path))
        return files

    def come_to_rest(self) -> None:
        """If rest never comes, the checker says what is unfinished."""
        rest: dict[str, object] = {}

        def is_at_rest() -> bool:
            for name in contract.ISOLATES:
                self.link.start_request("start", name=name)
            records = read_records(self.journal.path)
            alive = [row["id"] for row in self.link.rows("isolates") + self.link.rows("clients")]
            callers = {row["id"] for row in self.link.rows("clients") if row["name"].startswith("raw")}
            rest.update(alive=alive, seen=len(records))
            return (callers <= {record["by"] for record in records if record["verb"] == "quiet"} and
                    not any(checker.unfinished(records, alive)))

        self.quiet_file.touch()
        with contextlib.suppress(AssertionError):
            harness.wait_until(is_at_rest)
        self.journal.note("rest", **rest)

    def note_held(self, where: str, count: Callable[[], int], expected: int) -> None:
        counts = []

        def has_come_back() -> bool:
            counts.append(count())
            return counts[-1] == expected

        with contextlib.suppress(AssertionError):
            harness.wait_until(has_come_back)
        self.journal.note("held", where=where, count=counts[-1], expected=expected)

    def count_descriptors(self) -> None:
        """The first two counts are taken while all are connected, since a hang-up would clean up too."""
        self.note_held("status", lambda: self.link.request("status")["descriptors"], 0)
        self.note_held("files in /proc", lambda: sum(contract.FILE_NAME in f for f in self.open_files()), 0)
        for name in list(self.processes):
            self.processes[name].kill()
            self.check_exit(name)
        self.note_held("all in /proc", lambda: len(self.open_files()), self.descriptors_at_start)

    def stop_daemon(self) -> None:
        """No stream may hold the stop up, since its timeout is an hour."""
        self.test.daemon.send_signal(signal.SIGTERM)
        self.test.assertEqual(self.test.daemon.wait(), 0, self.test.daemon)
        self.scribe_thread.join(wire.DEADLINE)
        for name in list(self.processes):
            self.check_exit(name)
