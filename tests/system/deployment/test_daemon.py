"""The daemon as a process: where it listens, whom it admits, how it stops, and what it costs at rest."""

import contextlib
import os
import resource
import shutil
import signal
import socket
import stat
import time
import unittest
from pathlib import Path

import pytest

import wire
from harness import ISOPORT, ISOPORTD
from protocol_case import ECHO, KIB, NEVER, ProtocolTest, now_ms
from wire import FOREVER

pytestmark = [pytest.mark.tsan, pytest.mark.transport]

NOBODY, STRANGER = 65534, 65533
needs_root = unittest.skipUnless(os.geteuid() == 0, "only root can act as another user")


class DaemonTest(ProtocolTest):
    def launch_unprivileged(self, *arguments, **options):
        """Starts the daemon as a user other than root, from a copy that this user can reach."""
        if os.geteuid() != 0:
            return self.launch_daemon(ISOPORTD, *arguments, **options)
        os.chown(self.folder, NOBODY, NOBODY)
        program = shutil.copy(ISOPORTD, self.folder)
        os.chmod(program, 0o755)
        return self.launch_daemon(program, *arguments, user=NOBODY, group=NOBODY, extra_groups=[], **options)

    def assert_does_not_start(self, path, *words):
        result = self.run_program(ISOPORTD, "--socket", path)
        self.assertIn(result.returncode, (1, 2), result)
        for word in words:
            self.assertIn(word, result.stderr)


class Listening(DaemonTest):
    def test_the_socket_option_comes_before_the_environment(self):
        other = self.folder / "other.sock"
        self.launch_daemon(ISOPORTD, "--socket", self.socket_path, env={"ISOPORT_SOCKET": other})
        self.assertEqual(self.status()["socket"], self.socket_path)
        self.assertFalse(other.exists())

    def test_isoport_socket_comes_before_the_runtime_folder(self):
        self.socket_path = str(self.folder / "chosen.sock")
        self.launch_unprivileged(env={"ISOPORT_SOCKET": self.socket_path})
        self.assertFalse((self.folder / "isoport.sock").exists())

    def test_a_users_daemon_and_its_clients_meet_in_the_runtime_folder(self):
        self.launch_unprivileged(env={"ISOPORT_SOCKET": None})
        _, port = self.holder("found")
        result = self.run_program(ISOPORT, "lookup", "found", env={"ISOPORT_SOCKET": None})
        self.assertEqual(result.lines, [str(port)], result)

    def with_own_run_folder(self, options=""):
        """A wrapper for a command, in whose namespace /run is the test's own folder."""
        setup = f'mount --bind {options} . /run && exec "$@"'
        unshare = ["unshare", "--map-root-user", "--mount", "sh", "-c", setup, "-"]
        if self.run_program(*unshare, "true").returncode:
            self.skipTest("no user namespaces")
        return unshare

    def test_a_system_folder_that_cannot_be_made_is_named_with_the_cause(self):
        result = self.run_program(*self.with_own_run_folder("-o ro"), ISOPORTD, env={"ISOPORT_SOCKET": None})
        self.assertEqual(result.returncode, 1)
        self.assertRegex(result.stderr, r"cannot make /run/isoport: Read-only file system.*\$ISOPORT_SOCKET")

    def test_other_users_can_reach_the_systems_socket_whatever_the_umask(self):
        unshare = self.with_own_run_folder()
        self.socket_path = str(self.folder / "isoport/isoport.sock")
        self.launch_daemon(*unshare, ISOPORTD, env={"ISOPORT_SOCKET": None}, umask=0o077)
        self.assertEqual(self.status()["socket"], "/run/isoport/isoport.sock")
        modes = [stat.S_IMODE(os.stat(path).st_mode) for path in (self.folder / "isoport", self.socket_path)]
        self.assertEqual(modes, [0o755, 0o666])

    def test_a_path_holds_107_bytes_and_no_more(self):
        self.socket_path = f"{self.folder}/".ljust(107, "s")
        self.assert_does_not_start(self.socket_path + "s", "too long", "107")
        self.assertEqual(self.status()["socket"], self.socket_path)

    def test_what_is_not_a_socket_is_left_alone(self):
        file, folder, link = self.write_file("file", "precious"), self.folder / "folder", self.folder / "link"
        folder.mkdir()
        link.symlink_to(file)
        for path in (file, folder, link):
            self.assert_does_not_start(path, str(path), "not a socket")
        self.assertEqual((link.read_text(), link.is_symlink(), folder.is_dir()), ("precious", True, True))

    def test_a_path_that_cannot_be_made_is_named(self):
        path = self.write_file("file", "") / "isoport.sock"
        self.assert_does_not_start(path, str(path))

    def test_a_start_after_sigkill_works(self):
        self.daemon.kill()
        self.assertTrue(os.path.exists(self.socket_path))
        daemon = self.start_daemon()
        self.assertEqual(self.status()["pid"], daemon.pid)

    def test_a_second_daemon_fails_and_the_first_still_answers(self):
        first = self.daemon
        self.assert_does_not_start(self.socket_path, self.socket_path, "already")
        self.assertEqual(self.status()["pid"], first.pid)

    def test_of_daemons_that_race_for_a_stale_socket_exactly_one_serves(self):
        self.daemon.kill()
        rivals = [self.start_program(ISOPORTD, "--socket", self.socket_path) for _ in range(5)]
        self.wait_until(lambda: sum(rival.returncode is None for rival in rivals) <= 1, "four to give up")
        [winner] = [rival for rival in rivals if rival.returncode is None]
        with socket.socket(socket.AF_UNIX) as probe:
            self.wait_until(lambda: probe.connect_ex(self.socket_path) == 0, "the winner to listen")
        self.assertEqual(self.status()["pid"], winner.pid)
        self.assertEqual(winner.stop(), 0)

    def test_another_programs_live_socket_is_neither_stolen_nor_connected_to(self):
        """If it is systemd's, a connection would start the service."""
        with socket.socket(socket.AF_UNIX) as other:
            other.bind(self.socket_path)
            inode = os.stat(self.socket_path).st_ino
            self.assert_does_not_start(self.socket_path, self.socket_path, "another program")
            other.listen()
            self.assert_does_not_start(self.socket_path, self.socket_path, "another program")
            self.assertEqual(os.stat(self.socket_path).st_ino, inode)
            other.setblocking(False)
            self.assertRaises(BlockingIOError, other.accept)

    def test_out_of_descriptors_the_daemon_serves_does_not_spin_and_recovers(self):
        self.leave_descriptors_to_the_daemon()
        daemon = self.launch_daemon(ISOPORTD, "--socket", self.socket_path,
                                    preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)))
        early, port = self.holder()
        crowd = [self.connect(hello=False) for _ in range(200)]
        daemon.wait_for_output("descriptors")
        before, start = daemon.cpu_seconds(), time.monotonic()
        time.sleep(0.5)  # The span over which its CPU use is measured.
        self.assertLess(daemon.cpu_seconds() - before, (time.monotonic() - start) / 5)
        early.post(port, "served")
        self.assertEqual(early.receive().message, "served")
        for client in crowd:
            client.close()

        def admitted():
            with contextlib.suppress(EOFError, ConnectionError):
                return self.connect()

        self.assertIsNone(self.wait_until(admitted, "a new client to be admitted").request("sync"))
        self.assertLess(daemon.log.count("\n"), 30)


class Admission(DaemonTest):
    def connect_as(self, uid, hello=True):
        self.folder.chmod(0o755)
        os.seteuid(uid)
        try:
            return self.connect(hello=hello)
        finally:
            os.seteuid(0)

    def test_the_socket_is_open_to_all_whatever_the_umask(self):
        self.launch_daemon(ISOPORTD, "--socket", self.socket_path, umask=0o077)
        self.assertEqual(stat.S_IMODE(os.stat(self.socket_path).st_mode), 0o666)

    @needs_root
    def test_another_user_is_told_denied(self):
        self.start_daemon()
        self.assert_fatal(self.connect_as(STRANGER, hello=False), "denied", str(STRANGER))

    @needs_root
    def test_root_and_the_daemons_own_user_are_admitted_and_told_apart(self):
        self.launch_unprivileged("--socket", self.socket_path)
        root, port = self.holder()
        self.connect_as(NOBODY).post(port, None)
        self.assertEqual(root.receive().sender[1], NOBODY)
        self.assert_fatal(self.connect_as(STRANGER, hello=False), "denied")


class Stopping(DaemonTest):
    def test_sigterm_and_sigint_remove_the_socket_and_exit_0(self):
        for number in (signal.SIGTERM, signal.SIGINT):
            self.assertEqual(self.start_daemon().stop(number), 0)
            self.assertFalse(os.path.exists(self.socket_path))

    def test_sigterm_stops_a_daemon_with_work_of_every_kind_at_its_stop_timeout(self):
        daemon = self.start_daemon(mailbox_size="64KiB", send_timeout=NEVER, call_timeout=NEVER,
                                   stop_timeout="500ms")
        (_, slow), (_, deaf), (client, listener) = self.throttled(), self.holder(), self.holder()
        self.fill(client, slow)
        self.fill(client, deaf, size=16 * KIB)
        self.spawn(client, ECHO, on_exit=listener)
        self.spawn(client, "", paused=True)
        self.spawn(client, "while true do end", wait=False)
        self.spawn(client, 'require("isoport").sleep(3600000)')
        self.connect(hello=False)
        client.request("watch", port=slow, listener=listener)
        self.assert_pending(client, client.start_post(slow, None), client.start_call(listener, None),
                            client.start_request("lookup", name="never", wait_ms=FOREVER))
        start = now_ms()
        self.assertEqual(daemon.stop(), 0)
        self.assertLess(now_ms() - start, 4000, "it waited as long as it would by default")
        self.assertIn("did not finish in time (limit stop_timeout)", daemon.log)
        with self.assertRaises(EOFError):
            while True:
                client.read_frame()

    def test_when_the_daemon_dies_clients_learn_at_once_and_queued_messages_are_gone(self):
        (receiver, port), sender = self.throttled("inbox"), self.connect()
        sender.post(port, "lost")
        self.daemon.kill()
        for client in (receiver, sender):
            self.assertRaises(EOFError, client.read_frame)
        self.start_daemon()
        self.assertEqual(self.drain(self.holder("inbox")[0]), [])

    def test_a_log_that_nobody_reads_any_more_does_not_stop_the_daemon(self):
        reading, writing = os.pipe()
        self.launch_daemon(ISOPORTD, "--socket", self.socket_path, stderr=writing)
        os.close(reading)
        os.close(writing)
        self.spawn(self.connect(), 'print("into the void")' + ECHO)
        self.assertEqual(self.connect().call("echo", 1), 1)


class AtRest(DaemonTest):
    def test_nothing_is_logged_while_all_is_well(self):
        client, _ = self.holder("well")
        self.spawn(client, ECHO)
        client.call("echo", 1)
        client.post("well", 1)
        client.receive()
        self.disconnect(client)
        self.daemon.stop()
        self.assertEqual(self.daemon.log + self.daemon.stdout, "")

    def test_an_idle_daemon_retires_its_workers_and_makes_no_wake_ups(self):
        client, _ = self.holder("idle")
        self.spawn(client, ECHO)
        client.call("echo", list(range(1000)))
        threads = Path(f"/proc/{self.daemon.pid}/task")
        busy = len(list(threads.iterdir())) - client.request("status")["workers"]
        self.wait_until(lambda: len(list(threads.iterdir())) <= busy, "the workers to retire")
        self.wait_until(lambda: self.daemon.sleeps_for(2.1), "two seconds without a wake-up", deadline=5)
        self.assertEqual(client.call("echo", "awake"), "awake")
        self.assertEqual(client.request("status")["isolates"], 1)


class Accounting(DaemonTest):
    limits = {"mailbox_size": "256KiB", "send_timeout": NEVER, "call_timeout": NEVER}

    def usage(self):
        status = self.status()
        return {key: status[key] for key in ("memory", "ports", "names", "clients", "isolates")}

    def assert_usage_returns_to(self, start):
        with contextlib.suppress(AssertionError):
            self.wait_until(lambda: self.usage() == start)
        self.assertEqual(self.usage(), start)

    def test_all_that_clients_held_is_given_back_when_they_leave(self):
        start, descriptors = self.usage(), Path(f"/proc/{self.daemon.pid}/fd")
        open_at_start = len(list(descriptors.iterdir()))
        (slow, slow_port), (client, port) = self.throttled("slow"), self.holder("client")
        client.request("watch", port=slow_port, listener=port)
        client.start_call(slow_port, "queued")
        slow.start_call(port, "running")
        client.post(slow_port, "bounces", bounce=port)
        self.fill(client, slow_port, size=8 * KIB)
        client.start_post(slow_port, bytes(8 * KIB))
        client.start_request("sync")
        client.start_request("lookup", name="never", wait_ms=FOREVER)
        self.spawn(client, ECHO, linked=True, on_exit=port, on_error=port)
        client.write(wire.frame(wire.POST, 0, port, None, bytes(100 * KIB))[:-1])
        self.assertGreater(self.usage()["memory"], start["memory"] + 200 * KIB)
        client.close()
        slow.close()
        self.assert_usage_returns_to(start)
        self.wait_until(lambda: len(list(descriptors.iterdir())) == open_at_start, "descriptors to close")

    def test_a_burst_leaves_nothing_charged_to_clients_that_stay(self):
        (receiver, port), sender = self.holder(), self.connect()
        start = self.usage()
        for size in (0, 100, 5 * KIB, 200 * KIB):
            for _ in range(20):
                call = sender.start_call(port, bytes(size))
                receiver.reply(receiver.receive(), bytes(size))
                sender.value(call)
        self.assert_usage_returns_to(start)
