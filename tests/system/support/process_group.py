"""Keeps the processes of one test together, and ends them all with the test."""

import contextlib
import ctypes
import os
import signal
import subprocess
from pathlib import Path
from typing import Any, Optional

PR_SET_CHILD_SUBREAPER = 36

# The group's leader waits for the end of its input, and then kills the group. Its input is a pipe from this
# process, so the group also ends if this process is killed.
LEADER = "trap '' HUP INT QUIT TERM USR1 USR2 TSTP; echo; read -r _; kill -s KILL 0"


def parent_of(pid: int) -> Optional[int]:
    try:
        return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    except (FileNotFoundError, ProcessLookupError):
        return None


def is_descendant(pid: int) -> bool:
    """Whether this process started `pid`, directly or not."""
    ancestor = parent_of(pid)
    while ancestor and ancestor != os.getpid():
        ancestor = parent_of(ancestor)
    return ancestor == os.getpid()


def signal_descendant(pid: int, number: int) -> None:
    """Signals `pid` only if it descends from this process. Always use this function for a pid that came
    from a listing, a file or a program's output."""
    if not is_descendant(pid):
        raise AssertionError(f"refusing to signal {pid}, which this test did not start")
    os.kill(pid, number)


def end_all_children() -> None:
    """Kills and reaps every child of this process, and then the orphans that it inherits from them."""
    with contextlib.suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            # A child's pid cannot be given to another process until it is reaped here.
            children = [pid for pid in map(int, filter(str.isdigit, os.listdir("/proc")))
                        if parent_of(pid) == os.getpid()]
            for pid in children:
                os.kill(pid, signal.SIGKILL)
            # Wait for any child, since the init of a PID namespace ends only after the others are reaped.
            if children:
                os.waitpid(-1, 0)


class ProcessGroup:
    """A new process group, which a program joins through `subprocess.Popen(process_group=group.id)`.

    This process stays outside, so a program that signals its own group reaches neither the test runner nor
    whatever started it. A process runs one test at a time, so it has one group at a time.
    """

    def __init__(self) -> None:
        # Some programs leave the group, as the commands of `isoport serve` and the shells of tmux do. When
        # they are orphaned they become children of this process, where `end` finds them.
        if ctypes.CDLL(None, use_errno=True).prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1)):
            raise OSError(ctypes.get_errno(), "cannot become a subreaper")
        self._leader = subprocess.Popen(["/bin/sh", "-c", LEADER], stdin=subprocess.PIPE,
                                        stdout=subprocess.PIPE, process_group=0)
        self.id = self._leader.pid
        assert self._leader.stdout
        self._leader.stdout.readline()  # The leader prints a line once it ignores signals.

    def end(self) -> None:
        os.killpg(self.id, signal.SIGKILL)  # The leader is not reaped yet, so the id is still this group's.
        self._leader.communicate()
        end_all_children()

    def __enter__(self) -> "ProcessGroup":
        return self

    def __exit__(self, *_: Any) -> None:
        self.end()
