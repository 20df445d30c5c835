"""Runs the daemon under a small RLIMIT_DATA. A daemon that allocated memory for an oversized request before
refusing it would hit this cap, and so fail the test."""

from typing import Any

import wire
from access_case import AccessTest
from harness import SANITIZED, Daemon

MIB = 1 << 20
CAP = 128 * MIB


class CappedTest(AccessTest):
    def start_capped(self, *rules: dict, **limits: Any) -> Daemon:
        """Starts the daemon under the cap, except in a sanitizer build, which maps terabytes for itself."""
        return self.start_with(*rules, wrapper=() if SANITIZED else ("prlimit", f"--data={CAP}"), **limits)

    def connect_by_socket(self) -> wire.Client:
        """Connects without shared memory, for tests in which the rings would distort a memory count."""
        client = wire.Client(self.socket_path, transport="socket")
        self.addCleanup(client.close)
        return client
