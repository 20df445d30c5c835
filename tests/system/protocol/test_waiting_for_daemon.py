"""Clients that start before their daemon does, or while its socket file is missing."""

import math
import os
import socket

import isoport
from cli_case import CommandTest
from harness import DEADLINE, ISOPORT, Daemon
from python_case import AsyncioTest, PythonTest


def turn_one_away(path):
    """Hangs up on one client, as a daemon that is stopping does, and leaves a stale socket behind."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path)
        listener.listen()
        listener.settimeout(DEADLINE)
        listener.accept()[0].close()


class Lookup(CommandTest):
    def test_it_waits_for_the_daemon_and_then_for_the_name(self):
        waiter = self.start_program(ISOPORT, "lookup", "late", "--wait", "60s")
        turn_one_away(self.socket_path)
        port = self.connect().open("late")
        self.assertEqual((waiter.wait(), waiter.stdout, waiter.stderr), (0, f"{port}\n", ""))

    def test_it_waits_through_a_restart(self):
        waiter = self.start_cli("lookup", "late", "--wait", "forever")
        for end in (Daemon.stop, Daemon.kill):
            self.wait_until(lambda: self.rows("clients", pid=waiter.pid))
            end(self.daemon)
            self.start_daemon()
        port = self.connect().open("late")
        self.assertEqual((waiter.wait(), waiter.stdout), (0, f"{port}\n"))

    def test_when_no_daemon_comes_it_exits_3(self):
        for options in ([], ["--wait", "0"], ["--wait", "50ms"]):
            self.assert_error(self.run_program(ISOPORT, "lookup", "late", *options), 3, "disconnected",
                              f"no daemon at {self.socket_path}")

    def test_a_path_that_can_never_work_fails_at_once(self):
        result = self.run_program(ISOPORT, "lookup", "late", "--wait", "forever", "--socket", "s" * 200)
        self.assert_error(result, 2, "invalid", "too long")


class Rules:
    def test_connect_waits_for_the_daemon(self):
        connecting = self.in_thread(self.open_client, wait=math.inf)
        turn_one_away(self.socket_path)
        self.need_daemon()
        client = connecting.result(DEADLINE)
        self.assertEqual(client.request("status")["pid"], self.daemon.pid)
        client.close()

    def test_the_wait_ends(self):
        with self.raises(isoport.Disconnected, self.socket_path):
            self.open_client(wait=0.05)
        with self.raises(ValueError):
            self.open_client(wait=-1)

    def test_a_path_that_can_never_work_fails_at_once(self):
        self.socket_path += "s" * 200
        with self.raises(isoport.Disconnected, "too long"):
            self.open_client(wait=math.inf)

    def test_a_deleted_socket_file_is_explained(self):
        daemon = self.daemon
        os.unlink(self.socket_path)
        for wait in (0, 0.02):
            with self.raises(isoport.Disconnected, f"pid {daemon.pid},", "was deleted", "SIGHUP"):
                self.open_client(wait=wait)

    def test_so_is_one_whose_path_is_as_long_as_can_be(self):
        self.socket_path = f"{self.folder}/".ljust(107, "s")
        self.test_a_deleted_socket_file_is_explained()


class Blocking(Rules, PythonTest):
    pass


class Asyncio(Rules, AsyncioTest):
    pass
