"""Support for tests that need access rules in the daemon's configuration, or clients of other users."""

import json
import os
import shutil
import socket
import unittest
from typing import Any, NamedTuple, Optional
from unittest import mock

import wire
from harness import ISOPORT, ISOPORTD, Daemon, Process
from protocol_case import ProtocolTest

needs_root = unittest.skipUnless(os.geteuid() == 0, "only root can act as another user")


class User(NamedTuple):
    """A user's numeric ids. No account needs to exist for them."""

    uid: int
    gid: int = 61000
    groups: tuple[int, ...] = ()


ALICE, BOB, STRANGER = User(61001), User(61002), User(61003)


class Guest(wire.Client):
    """A client that the daemon takes for another user. A child process switches to that user and connects
    the socket, so SO_PEERCRED reports the child. The test then uses the socket from its own process."""

    def __init__(self, user: User, path: str, *arguments: Any, **options: Any) -> None:
        connect = socket.socket.connect

        def connect_in_child(endpoint: socket.socket, path: str) -> None:
            self.pid = os.fork()
            if self.pid == 0:
                try:
                    os.setgroups(user.groups)
                    os.setgid(user.gid)
                    os.setuid(user.uid)
                    connect(endpoint, path)
                    os._exit(0)
                finally:
                    os._exit(1)
            if os.waitpid(self.pid, 0)[1] != 0:
                raise ConnectionError(f"{user} could not connect to {path}")

        with mock.patch.object(socket.socket, "connect", connect_in_child):
            super().__init__(path, *arguments, **options)


def rule(user: User, **rights: Any) -> dict:
    return {"user": user.uid, **rights}


class AccessTest(ProtocolTest):
    def write_config(self, rules: tuple[dict, ...], limits: dict[str, Any]) -> None:
        self.write_file("isoport.json", json.dumps({"access": rules, "limits": {**self.limits, **limits}}))

    def start_with(self, *rules: dict, wrapper: tuple[str, ...] = (), **limits: Any) -> Daemon:
        self.folder.chmod(0o755)
        self.write_config(rules, limits)
        if "memory" in limits:
            self.memory_limit = None
        return self.launch_daemon(*wrapper, ISOPORTD, "--socket", self.socket_path,
                                  "--config", self.folder / "isoport.json")

    def reload_with(self, *rules: dict, **limits: Any) -> None:
        self.write_config(rules, limits)
        self.observer.request("reload")

    def connect_as(self, user: User, name: Optional[str] = None, **options: Any) -> Guest:
        client = Guest(user, self.socket_path, name, **options)
        self.addCleanup(client.close)
        return client

    def run_cli_as(self, user: User, *arguments: Any) -> Process:
        """Runs `isoport` as `user`. It runs a copy, since the build folder may be closed to that user."""
        program = self.folder / "isoport"
        if not program.exists():
            shutil.copy(ISOPORT, program)
            program.chmod(0o755)
        return self.run_program(program, *arguments, user=user.uid, group=user.gid,
                                extra_groups=list(user.groups))

    def wait_for_log(self, *words: Any) -> str:
        """Waits for a line of the daemon's log that has all these words, and returns the first such line."""
        def lines() -> list[str]:
            return [line for line in self.daemon.log.splitlines() if all(str(word) in line for word in words)]

        return self.wait_until(lambda: lines(), f"{words} in the log")[0]
