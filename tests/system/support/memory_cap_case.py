"""A daemon that the kernel gives little memory, so that taking what it is asked for would fail."""

from typing import Any

import wire
from access_case import AccessTest
from harness import SANITIZED, Daemon

MIB = 1 << 20
CAP = 128 * MIB


class CappedTest(AccessTest):
    def start_capped(self, *rules: dict, **limits: Any) -> Daemon:
        """A sanitizer maps terabytes for itself, so its daemon runs without the cap."""
        return self.start_with(*rules, wrapper=() if SANITIZED else ("prlimit", f"--data={CAP}"), **limits)

    def connect_by_socket(self) -> wire.Client:
        """For a client whose rings would blur a count of memory."""
        client = wire.Client(self.socket_path, transport="socket")
        self.addCleanup(client.close)
        return client
