"""Failing allocations where each run needs a new process: the daemon's start and end, and libisoport."""

import os
import socket

import pytest

import harness
import wire
from injection import CLIENT, DAEMON, MODULE, InjectionTest, needs_daemon

pytestmark = [pytest.mark.asan, pytest.mark.transport]


class Programs(InjectionTest):
    def ended(self, process):
        """Checks it now, while it is known which allocation failed."""
        status = process.wait()
        self.assertNotRegex(process.stderr, harness.SANITIZER_REPORT)
        return status


@needs_daemon
class Daemon(Programs):
    def setUp(self):
        super().setUp()
        self.write_config({"script_path": ["."], "access": [{"user": "root", "own": ["a.*"]}],
                           "limits": {"stop_timeout": "200ms"},
                           "isolates": {"errands": {"script": "errands.lua", "start": "on_demand"}}})
        self.write_config({"isolates": {"native": {"module": str(MODULE), "message": [1.5, "text"]}}},
                          "conf.d/native.json")

    def start(self):
        def listens():
            with socket.socket(socket.AF_UNIX) as probe:
                return probe.connect_ex(self.socket_path) == 0

        daemon = self.start_program(DAEMON, "--config", "etc/isoport.json", env=self.plan.environment)
        self.wait_until(lambda: daemon.returncode is not None or listens(), "the daemon to listen or exit")
        return daemon

    def test_it_starts_and_serves_or_says_why_not(self):
        def call():
            client = wire.Client(self.socket_path)
            try:
                self.assertEqual(client.call("native", "text", timeout_ms=wire.FOREVER), "text")
            finally:
                client.close()

        def trial(failing):
            with failing:
                daemon = self.start()
                error = self.error_of(call) if os.path.exists(self.socket_path) else None
            self.wait_until(lambda: daemon.returncode is not None or
                            os.path.exists(self.socket_path) and not self.error_of(call),
                            "it to serve or exit")
            if daemon.returncode is None:
                daemon.stop()
                self.assertEqual(self.ended(daemon), 0, daemon)
                return error
            self.assertEqual(self.ended(daemon), 1, daemon)
            self.assertFalse(os.path.exists(self.socket_path))
            return daemon.stderr
        self.sweep(trial, draws=6)

    def test_it_stops_with_work_in_hand(self):
        def trial(failing):
            daemon = self.start()
            client = wire.Client(self.socket_path)
            client.call("errands", "text")
            port = client.open("silent")
            client.request("watch", port=client.request("lookup", name="native"), listener=port)
            client.start_call("silent", "text", timeout_ms=wire.FOREVER)
            client.start_request("lookup", name="absent", wait_ms=wire.FOREVER)
            client.receive()
            with failing:
                daemon.stop()
            client.close()
            self.assertEqual(self.ended(daemon), 0, daemon)
            self.assertFalse(os.path.exists(self.socket_path))
        self.sweep(trial, draws=2)


class Library(Programs):
    program = CLIENT

    def check(self, *arguments):
        def trial(failing):
            with failing:
                client = self.run_program(CLIENT, MODULE, *arguments, env=self.plan.environment)
            self.assertEqual(self.ended(client), 0, client)
            self.wait_until(lambda: (status := self.status())["ports"] + status["isolates"] == 0)
            return client.lines[0] if client.lines else None
        self.need_daemon()
        self.sweep(trial, draws=10)

    def test_each_function_succeeds_or_gives_an_error(self):
        self.check()

    def test_so_does_a_client_that_reconnects(self):
        self.check("reconnecting")
