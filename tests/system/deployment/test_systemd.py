"""Socket activation, sd_notify and the journal. The tests play the part of the service manager."""

import os
import re
import select
import signal
import socket
import stat
import time
import unittest
from pathlib import Path

import harness
from harness import ISOPORTD
from protocol_case import ECHO, ProtocolTest

needs_libsystemd = unittest.skipUnless(b"libsystemd.so" in Path(ISOPORTD).read_bytes(),
                                       "built without libsystemd")

# As systemd passes sockets: from descriptor 3 on, and to one process only.
PASS_IN = 'exec 3<&0 4<&0 </dev/null; LISTEN_PID=${PID:-$$} exec "$0" "$@"'


@needs_libsystemd
class Activation(ProtocolTest):
    def bound(self, address, family=socket.AF_UNIX, kind=socket.SOCK_STREAM, listens=True):
        made = socket.socket(family, kind)
        self.addCleanup(made.close)
        made.bind(address)
        if listens:
            made.listen()
        return made

    def launch_with(self, listener, **variables):
        return self.launch_daemon("sh", "-c", PASS_IN, ISOPORTD, stdin=listener,
                                  env={"LISTEN_FDS": 1, **variables})

    def test_the_first_client_starts_the_daemon_and_status_gives_the_real_path(self):
        unused = self.folder / "unused.sock"
        options = [f"--setenv={name}" for name in self.environment if name.endswith("SAN_OPTIONS")]
        self.launch_daemon("systemd-socket-activate", "--listen", self.socket_path, *options,
                           ISOPORTD, "--socket", unused)
        self.spawn(self.connect(), ECHO)
        self.assertEqual(self.cli_output("call", "echo", "1"), "1\n")
        self.assertEqual(self.status()["socket"], self.socket_path)
        self.assertEqual([path.name for path in self.folder.glob("*.sock*")], ["isoport.sock"])

    def test_the_socket_outlives_the_daemon_and_the_next_serves_those_who_waited(self):
        listener = self.bound(self.socket_path)
        self.assertEqual(self.launch_with(listener).stop(), 0)
        self.assertTrue(stat.S_ISSOCK(os.stat(self.socket_path).st_mode))
        early = self.connect(hello=False)
        hello = early.start_request("hello", version=1)
        second = self.launch_with(listener)
        early.value(hello)
        self.assertEqual(early.request("status")["pid"], second.pid)

    def test_a_daemon_that_cannot_start_tells_those_who_wait_but_not_why(self):
        listener = self.bound(self.socket_path)
        caller = self.start_program(harness.ISOPORT, "call", "echo", "1")
        self.assertTrue(select.select([listener], [], [], harness.DEADLINE)[0])
        config = self.write_file("isoport.json", '{"secret": 1}')
        daemon = self.run_program("sh", "-c", PASS_IN, ISOPORTD, "--config", config, stdin=listener,
                                  env={"LISTEN_FDS": 1})
        self.assertEqual((daemon.returncode, caller.wait()), (1, 3))
        self.assertIn("secret", daemon.stderr)
        self.assertRegex(caller.stderr, "disconnected: .*the daemon cannot start.*journalctl")
        self.assertNotIn("secret", caller.stderr)

    def test_a_stop_leaves_a_client_that_has_just_connected_time_for_its_call(self):
        daemon = self.launch_with(self.bound(self.socket_path))
        before = time.monotonic()
        self.connect()
        self.assertEqual(daemon.stop(), 0)
        self.assertGreaterEqual(time.monotonic() - before, 0.4)

    def test_a_socket_that_is_meant_for_another_process_is_ignored(self):
        self.launch_with(self.bound(str(self.folder / "other.sock")), PID=os.getpid())
        self.assertEqual(self.status()["socket"], self.socket_path)

    def test_what_is_not_one_listening_unix_stream_socket_with_a_path_is_refused(self):
        wrong, path = "not a listening Unix stream socket", f"{self.folder}/socket"
        with self.write_file("file", "").open() as file:
            for passed, count, words in [
                    (file, 1, wrong),
                    (self.bound(path + "1", listens=False), 1, wrong),
                    (self.bound(path + "2", kind=socket.SOCK_SEQPACKET), 1, wrong),
                    (self.bound(path + "3", kind=socket.SOCK_DGRAM, listens=False), 1, wrong),
                    (self.bound(("127.0.0.1", 0), family=socket.AF_INET), 1, wrong),
                    (self.bound("\0" + path), 1, "abstract"),
                    (self.bound(path + "4"), 2, "2 sockets"),
                    (self.bound(path + "5"), "many", "LISTEN_FDS")]:
                with self.subTest(passed=passed):
                    result = self.run_program("sh", "-c", PASS_IN, ISOPORTD, stdin=passed,
                                              env={"LISTEN_FDS": count})
                    self.assertEqual(result.returncode, 1, result)
                    self.assertRegex(result.stderr, rf"\Aisoportd: invalid: .*{words}.*\n\Z")
        self.assertFalse(os.path.exists(self.socket_path))


@needs_libsystemd
class Notification(ProtocolTest):
    def setUp(self):
        super().setUp()
        self.manager = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.addCleanup(self.manager.close)
        self.environment["NOTIFY_SOCKET"] = str(self.folder / "notify")
        self.manager.bind(self.environment["NOTIFY_SOCKET"])
        self.manager.settimeout(harness.DEADLINE)

    def news(self):
        return self.manager.recv(4096).decode()

    def assert_no_news(self):
        self.manager.setblocking(False)
        self.assertRaises(BlockingIOError, self.news)

    def test_ready_means_that_the_socket_listens(self):
        daemon = self.start_program(ISOPORTD)
        self.assertEqual(self.news(), "READY=1")
        with socket.socket(socket.AF_UNIX) as client:
            self.assertEqual(client.connect_ex(self.socket_path), 0)
        self.assertEqual(daemon.stop(), 0)

    def test_a_daemon_that_cannot_listen_is_never_ready(self):
        self.write_file("isoport.sock", "")
        self.assertEqual(self.run_program(ISOPORTD).returncode, 1)
        self.assert_no_news()

    def test_a_reload_and_a_stop_are_announced(self):
        daemon, before = self.start_daemon(), time.monotonic()
        self.assertEqual(self.news(), "READY=1")
        daemon.send_signal(signal.SIGHUP)
        stamp = re.fullmatch(r"RELOADING=1\nMONOTONIC_USEC=(\d+)", self.news())[1]
        self.assertTrue(before <= int(stamp) / 1e6 <= time.monotonic())
        self.assertEqual(self.news(), "READY=1")
        daemon.stop()
        self.assertEqual(self.news(), "STOPPING=1\nEXTEND_TIMEOUT_USEC=10000000")
        self.assert_no_news()

    def test_a_stop_asks_for_the_time_that_stop_timeout_allows(self):
        self.start_daemon(stop_timeout="1m").stop()
        self.assertEqual([self.news(), self.news()], ["READY=1", "STOPPING=1\nEXTEND_TIMEOUT_USEC=65000000"])

    def test_the_watchdog_is_fed_while_every_worker_is_busy(self):
        self.environment["WATCHDOG_USEC"] = 100_000
        self.start_daemon(workers=1)
        self.addCleanup(self.manager.close)  # Before the daemon's stop, which a full queue would hold up.
        client = self.connect()
        spinner = self.spawn(client, "while true do end", wait=False)
        self.assertEqual([self.news() for _ in range(15)], ["READY=1"] + ["WATCHDOG=1"] * 14)
        self.control(client, "kill", spinner, priority="immediate")

    def test_a_watchdog_that_is_meant_for_another_process_costs_no_wake_up(self):
        self.environment.update(WATCHDOG_USEC=20_000, WATCHDOG_PID=os.getpid())
        daemon = self.start_daemon()
        self.assertEqual(self.news(), "READY=1")
        self.wait_until(lambda: daemon.sleeps_for(0.3), "a while without a wake-up")
        self.assert_no_news()


class Journal(ProtocolTest):
    def log_of_a_day(self, is_journal):
        """The lines of a print, a script's error and a refusal."""
        journal, stream = socket.socketpair()
        with journal, stream:
            named = os.fstat((stream if is_journal else journal).fileno())
            daemon = self.launch_daemon(ISOPORTD, stderr=stream,
                                        env={"JOURNAL_STREAM": f"{named.st_dev}:{named.st_ino}"})
            stream.close()
            client = self.connect()
            self.spawn(client, r'print("<1>one\n<1>two\r<1>three\0<1>four")', name="<0>printer")
            self.wait_for_death(self.spawn(client, r'error("broken\n<0>forged", 0)', wait=False))
            self.wait_until(lambda: b"forged" in journal.recv(9999, socket.MSG_PEEK), "the error")
            rude = self.connect(hello=False)
            rude.start_request("status")
            self.assert_fatal(rude, "invalid")
            daemon.stop()
            return re.split(r"[\n\r\0]", journal.makefile(newline="").read())[:-1]

    def test_each_line_to_the_journal_has_a_priority_that_nobodys_text_can_choose(self):
        printed, failed, refused = self.log_of_a_day(is_journal=True)
        self.assertRegex(printed, r"^<6><0>printer: <1>one.*four$")
        self.assertRegex(failed, r"^<3>isolate .* failed: broken.*forged")
        self.assertRegex(refused, r"^<4>disconnected client")

    def test_a_journal_that_is_not_standard_error_changes_nothing(self):
        self.assertEqual([line[:10] for line in self.log_of_a_day(is_journal=False)], ["isoportd: "] * 3)
