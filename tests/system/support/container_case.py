"""Support for tests that run a program in Linux namespaces of its own, as a container does."""

import contextlib
import os
import re
import subprocess
import unittest
from pathlib import Path

import harness

IN_USER_NAMESPACE = ["unshare", "--map-root-user"]
AS_PID_1 = [*IN_USER_NAMESPACE, "--pid", "--fork", "--kill-child", "--mount-proc"]


def can_mount():
    return os.geteuid() == 0 and subprocess.run(["unshare", "--mount", "true"],
                                                capture_output=True).returncode == 0


needs_mounts = unittest.skipUnless(can_mount(), "needs root and a mount namespace")


def children_of(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def is_pid_1(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return re.search(r"^NSpid:.*\t1$", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE)


def signal_mask(pid, kind):
    """The signals in one line of /proc/PID/status, such as SigCgt for those that are caught."""
    [mask] = (int(line.split()[1], 16) for line in Path(f"/proc/{pid}/status").read_text().splitlines()
              if line.startswith(kind))
    return {number for number in range(1, 65) if mask >> (number - 1) & 1}


class ContainerTest(harness.SystemTest):
    def need(self, *wrapper):
        """Skips the test unless this machine can run a command under the prefix `wrapper`."""
        if self.run_program(*wrapper, "true").returncode:
            self.skipTest(f"this machine does not allow: {' '.join(wrapper)}")

    def start_as_pid_1(self, *command, wrapper=(), **options):
        """Starts the command as PID 1 of a new PID namespace. Returns the `unshare` process, whose exit
        status is the command's. Its `inner_pid` attribute is the command's pid as seen from outside the
        namespace. That pid is valid for as long as `unshare` runs."""
        self.need(*AS_PID_1)
        process = self.start_program(*wrapper, *AS_PID_1, *command, **options)

        def first_process():
            return [child for child in children_of(process.pid) if is_pid_1(child)]

        [process.inner_pid] = self.wait_until(first_process, "the namespace's first process")
        return process

    def signal_pid_1(self, process, number):
        self.assertEqual(children_of(process.pid), [process.inner_pid])
        os.kill(process.inner_pid, number)

    def with_slow_name_service(self):
        """Returns a command prefix under which a program's first look-up of a user hangs, as it does when
        LDAP is down. The prefix mounts a FIFO over /etc/nsswitch.conf, in a private mount namespace."""
        self.need(*IN_USER_NAMESPACE, "--mount")
        if not (self.folder / "nsswitch.conf").exists():
            os.mkfifo(self.folder / "nsswitch.conf")
        mount = 'mount --bind nsswitch.conf /etc/nsswitch.conf && exec "$@"'
        return [*IN_USER_NAMESPACE, "--mount", "sh", "-c", mount, "-"]

    def wait_for_name_service(self):
        """Waits until a program under `with_slow_name_service` hangs in its look-up. Returns the FIFO's
        write end. Closing that file lets the program continue."""
        def open_writer():
            with contextlib.suppress(OSError):  # Nobody is reading yet.
                return open(os.open(self.folder / "nsswitch.conf", os.O_WRONLY | os.O_NONBLOCK), "w")

        return self.wait_until(open_writer, "the program to look a user up")
