"""The base class for tests of configured programs."""

import os
import signal
import sys
from pathlib import Path
from typing import Any, Optional

import harness
from config_case import ConfigTest
from process_group import signal_descendant

SUPPORT = str(Path(__file__).parent)

# Serves its first argument through the raw protocol, a call at a time. It evaluates each call's message as
# Python, and answers with the value or with the daemon's error. Further arguments are run before it connects.
EVALUATOR = f"""
import os, signal, subprocess, sys, time
sys.path.insert(0, {SUPPORT!r})
import wire
for statement in sys.argv[2:]:
    exec(statement)
client = wire.Client(os.environ["ISOPORT_SOCKET"], reports=True)
client.send(wire.START, 0)
client.open(sys.argv[1])
while True:
    call = client.receive()
    client.send(wire.START, call.call)
    try:
        client.reply(call, eval(call.message))
    except wire.Refused as refusal:
        client.reply(call, refusal.error)
"""

# For the evaluator: says in the log that the call has started, and never answers it.
HANG = "print('hanging', flush=True) or signal.pause()"


def evaluator(name: str = "svc", *statements: str, **entry: Any) -> dict:
    return {"command": [sys.executable, "-B", "-c", EVALUATOR, name, *statements], **entry}


def shell(script: str, **entry: Any) -> dict:
    """An entry that provides no name, unless `entry` says so. In the script, $0 is the isoport command."""
    return {"command": ["/bin/sh", "-c", script, harness.ISOPORT], "provides": [], **entry}


def is_alive(pid: int) -> bool:
    """False for a zombie too."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


class ProgramTest(ConfigTest):
    def start_programs(self, programs: dict, **keys: Any) -> harness.Daemon:
        return self.start_configured({"programs": programs, **keys})

    def wait_for_program(self, state: str, name: str = "svc", **wanted: Any) -> dict:
        return self.wait_until(lambda: self.rows("programs", name=name, state=state, **wanted),
                               f"{name} to be {state}")[0]

    def logged(self, name: str = "svc") -> list[str]:
        """The lines that the program has printed."""
        prefix = f"isoportd: {name}: "
        return [line.removeprefix(prefix) for line in self.daemon.log.split("\n") if line.startswith(prefix)]

    def wait_for_lines(self, count: int, name: str = "svc") -> list[str]:
        self.wait_until(lambda: len(self.logged(name)) >= count, f"{count} lines from {name}")
        return self.logged(name)

    def wait_until_gone(self, *pids: int) -> None:
        self.wait_until(lambda: not any(map(is_alive, pids)), f"the processes {pids} to end")

    def kill_program(self, pid: Optional[int] = None) -> None:
        signal_descendant(pid or self.wait_for_program("running")["pid"], signal.SIGKILL)

    def count_descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.daemon.pid}/fd"))
