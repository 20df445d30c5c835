"""The host changes under the daemon: signals arrive, the time zone changes, and its files are deleted."""

import fcntl
import json
import os
import shutil
import signal
import socket
import stat
import struct
from pathlib import Path

import pytest

from access_case import ALICE, AccessTest, needs_root
from container_case import IN_USER_NAMESPACE, ContainerTest, signal_mask
from harness import ISOPORT, ISOPORTD
from test_systemd import PASS_IN, needs_libsystemd


class Signals(ContainerTest):
    def test_sighup_during_the_start_is_neither_fatal_nor_lost(self):
        self.write_file("isoport.json", '{"access": [{"user": "root"}]}')
        daemon = self.start_program(*self.with_slow_name_service(), ISOPORTD, *self.daemon_options(),
                                    "--config", "isoport.json")
        with self.wait_for_name_service():
            self.write_file("isoport.json", '{"limits": {"ports": 7}}')
            daemon.send_signal(signal.SIGHUP)
        daemon.wait_for_output("changed limits.ports")
        self.assertEqual(daemon.stop(), 0)

    def test_signals_that_mean_nothing_to_it_do_nothing(self):
        for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGVTALRM, signal.SIGPROF,
                       signal.SIGIO, signal.SIGPWR, signal.SIGPIPE, signal.SIGRTMIN + 1, signal.SIGRTMAX - 2):
            self.daemon.send_signal(number)
            self.assertEqual(self.status()["pid"], self.daemon.pid, number)
        self.assertEqual(self.daemon.log, "")

    def test_a_program_that_it_starts_would_not_inherit_them_as_ignored(self):
        daemon = self.launch_daemon("env", "--default-signal", ISOPORTD)
        self.status()
        ignored = signal_mask(daemon.pid, "SigIgn") & signal.valid_signals()
        self.assertEqual(ignored, {signal.SIGPIPE, signal.SIGXFSZ})

    def test_further_stop_signals_never_change_its_exit_status(self):
        for number in 5 * [signal.SIGTERM, signal.SIGINT]:
            daemon = self.start_daemon()
            self.status()
            while daemon.returncode is None:
                daemon.send_signal(number)
            self.assertEqual(daemon.returncode, 0)

    def test_signals_that_its_parent_had_blocked_still_reach_it(self):
        self.write_file("isoport.json", "{}")
        daemon = self.launch_daemon("env", "--block-signal", ISOPORTD, "--config", "isoport.json")
        daemon.send_signal(signal.SIGHUP)
        daemon.wait_for_output("reloaded")
        self.assertEqual(daemon.stop(), 0)


class TimeZone(ContainerTest):
    def set_zone(self, path, hours):
        """Writes a zone file with one fixed offset, in the TZif format. Its time stamp follows `hours`."""
        header = b"TZif" + bytes(16) + struct.pack(">6I", 0, 0, 0, 0, 1, 4)
        file = self.write_file(path, header + struct.pack(">iBB", hours * 3600, 0, 0) + b"ZZZ\0")
        os.utime(file, (hours, hours))

    def hour_of_the_epoch(self):
        return int(self.lua_lines('print(os.date("%H", 0))')[0])

    def assert_follows(self, path):
        self.assertEqual(self.hour_of_the_epoch(), 1)
        for hours in (9, 3):
            self.set_zone(path, hours)
            self.observer.request("reload")
            self.assertEqual(self.hour_of_the_epoch(), hours)

    def start(self, *wrapper, **env):
        self.write_file("isoport.json", "{}")
        self.launch_daemon(*wrapper, ISOPORTD, "--config", "isoport.json", env=env)

    def with_own_local_time(self):
        self.need(*IN_USER_NAMESPACE, "--mount")
        if not os.path.exists("/etc/localtime"):
            self.skipTest("there is no /etc/localtime to mount over")
        self.set_zone("zone", 1)
        mount = 'mount --bind zone /etc/localtime && exec "$@"'
        return [*IN_USER_NAMESPACE, "--mount", "sh", "-c", mount, "-"]

    def test_a_reload_follows_etc_localtime(self):
        self.start(*self.with_own_local_time(), TZ=None)
        self.assert_follows("zone")

    def test_a_reload_follows_the_file_that_tz_gives(self):
        self.set_zone("zone", 1)
        self.start(TZ=f":{self.folder}/zone")
        self.assert_follows("zone")

    def test_a_reload_follows_new_rules_for_the_zone_that_tz_names(self):
        self.set_zone("zones/Some/Where", 1)
        self.start(TZ="Some/Where", TZDIR=self.folder / "zones")
        self.assert_follows("zones/Some/Where")

    def test_a_reload_keeps_a_rule_in_tz(self):
        self.start(TZ="ZZZ-5")
        self.observer.request("reload")
        self.assertEqual(self.hour_of_the_epoch(), 5)

    def test_sighup_follows_the_zone_without_a_configuration(self):
        self.set_zone("zone", 1)
        daemon = self.launch_daemon(ISOPORTD, env={"TZ": self.folder / "zone"})
        self.assertEqual(self.hour_of_the_epoch(), 1)
        self.set_zone("zone", 9)
        daemon.send_signal(signal.SIGHUP)
        daemon.wait_for_output("no configuration")
        self.assertEqual(self.hour_of_the_epoch(), 9)

    def test_a_running_trace_follows_etc_localtime(self):
        client = self.connect()
        client.open("inbox")
        tracer = self.start_program(*self.with_own_local_time(), ISOPORT, "trace", "inbox", env={"TZ": None})
        tracer.wait_for_output("tracing")

        def hour_shown():
            count = len(tracer.lines)
            client.post("inbox", None)
            self.wait_until(lambda: len(tracer.lines) > count, "a line of the trace")
            return int(tracer.lines[-1][:2])

        first = hour_shown()
        self.set_zone("zone", 9)
        self.wait_until(lambda: (hour_shown() - first) % 24 in (8, 9), "the trace to move by 8 hours")


@pytest.mark.tsan
class DeletedSocket(AccessTest):
    def setUp(self):
        super().setUp()
        self.run_folder = self.folder / "run/isoport"
        self.run_folder.mkdir(parents=True)
        self.socket_path = self.environment["ISOPORT_SOCKET"] = str(self.run_folder / "isoport.sock")
        self.lock_path = self.socket_path + ".lock"

    def pid_at_path(self):
        result = self.run_program(ISOPORT, "status")
        return json.loads(result.stdout)["pid"] if result.returncode == 0 else None

    def assert_explains(self, result, status, daemon, remedy="SIGHUP"):
        self.assertEqual(result.returncode, status, result)
        self.assertRegex(result.stderr, rf"pid {daemon.pid}\b.* was deleted; .*{remedy}")

    def test_a_client_and_a_second_daemon_say_what_happened_until_sighup(self):
        daemon, (holder, _) = self.daemon, self.holder("inbox")
        for _ in range(3):
            os.unlink(self.socket_path)
            self.assert_explains(self.run_program(ISOPORT, "status"), 3, daemon)
            self.assert_explains(self.run_program(ISOPORTD, *self.daemon_options()), 1, daemon)
            daemon.send_signal(signal.SIGHUP)
            self.assertEqual(self.wait_until(self.pid_at_path), daemon.pid)
        self.cli_output("post", "inbox", "1")
        self.assertEqual(holder.receive().message, 1)
        self.assertEqual((daemon.log.count("made the socket file"), daemon.log.count("failed")), (3, 0))
        self.assertEqual(daemon.stop(), 0)
        self.assertEqual(os.listdir(self.run_folder), [])

    def test_the_explanation_needs_neither_the_folder_nor_the_same_spelling(self):
        daemon = self.daemon
        (self.folder / "link").symlink_to("run")
        shutil.rmtree(self.run_folder)
        for path in (self.socket_path, "run/isoport/isoport.sock", "./link//isoport/./isoport.sock"):
            self.assert_explains(self.run_program(ISOPORT, "status", "--socket", path), 3, daemon)
        self.assert_explains(self.run_program(ISOPORTD, *self.daemon_options()), 1, daemon)
        self.assertIn("no daemon at", self.run_program(ISOPORT, "status", "--socket", "other.sock").stderr)

    @needs_root
    def test_another_user_gets_the_explanation_too(self):
        daemon = self.start_with()
        os.unlink(self.socket_path)
        self.assert_explains(self.run_cli_as(ALICE, "status"), 3, daemon)

    def test_a_client_that_cannot_see_the_daemon_is_given_no_pid(self):
        wrapper = [*IN_USER_NAMESPACE, "--pid", "--fork"]
        if self.run_program(*wrapper, "true").returncode:
            self.skipTest("no PID namespaces")
        self.need_daemon()
        os.unlink(self.socket_path)
        self.assertIn("(in another PID namespace) is running",
                      self.run_program(*wrapper, ISOPORT, "status").stderr)

    def test_after_a_crash_there_is_simply_no_daemon(self):
        self.daemon.kill()
        os.unlink(self.socket_path)
        self.assertIn("no daemon at", self.run_program(ISOPORT, "status").stderr)

    def test_a_second_daemon_names_the_first(self):
        first = self.daemon
        self.assertRegex(self.run_program(ISOPORTD, *self.daemon_options()).stderr,
                         rf"another isoportd \(pid {first.pid}\b.* already listens")

    def test_a_reload_makes_the_folders_and_the_lock_again_as_they_were(self):
        self.run_folder.chmod(0o755)
        self.run_folder.parent.chmod(0o710)
        self.write_file("isoport.json", "{}")
        daemon = self.launch_daemon(ISOPORTD, "--config", "isoport.json", umask=0o077)
        self.status()
        shutil.rmtree(self.run_folder.parent)
        self.observer.request("reload")
        modes = [stat.S_IMODE(os.stat(path).st_mode)
                 for path in (self.run_folder.parent, self.run_folder, self.socket_path, self.lock_path)]
        self.assertEqual(modes, [0o710, 0o755, 0o666, 0o600])
        self.assertEqual(self.pid_at_path(), daemon.pid)
        with open(self.lock_path) as lock:
            self.assertRaises(BlockingIOError, fcntl.flock, lock, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def test_a_broken_configuration_does_not_keep_the_socket_away(self):
        daemon = self.start_with()
        self.write_file("isoport.json", "{")
        os.unlink(self.socket_path)
        daemon.send_signal(signal.SIGHUP)
        self.assertEqual(self.wait_until(self.pid_at_path), daemon.pid)

    def test_a_deleted_lock_is_made_again_and_the_socket_is_kept(self):
        self.start_with()
        inode = os.stat(self.socket_path).st_ino
        os.unlink(self.lock_path)
        self.reload_with()
        self.assertEqual((os.path.exists(self.lock_path), os.stat(self.socket_path).st_ino), (True, inode))

    def test_restoring_leaks_no_descriptor(self):
        daemon = self.start_with()
        self.status()
        descriptors = Path(f"/proc/{daemon.pid}/fd")
        before = len(os.listdir(descriptors))
        for _ in range(20):
            shutil.rmtree(self.run_folder)
            self.observer.request("reload")
        self.wait_until(lambda: len(os.listdir(descriptors)) <= before, "the old sockets to be closed")
        self.assertEqual(self.pid_at_path(), daemon.pid)

    def test_another_daemons_files_survive_a_reload_and_a_stop(self):
        first = self.daemon
        os.unlink(self.socket_path)
        os.unlink(self.lock_path)
        second = self.start_daemon()
        second.wait_for_output(f"pid {first.pid},")
        first.send_signal(signal.SIGHUP)
        first.wait_for_output("cannot be made again: another isoportd")
        self.assertEqual(first.stop(), 0)
        self.assertEqual((self.pid_at_path(), os.path.exists(self.lock_path)), (second.pid, True))
        # From its next reload on, the second daemon explains a deleted file too.
        second.send_signal(signal.SIGHUP)
        second.wait_for_output("no configuration")
        self.assertEqual(self.pid_at_path(), second.pid)
        os.unlink(self.socket_path)
        self.wait_until(lambda: f"pid {second.pid}," in self.run_program(ISOPORT, "status").stderr, "its pid")

    def test_another_programs_file_or_socket_is_left_alone(self):
        daemon = self.start_with()
        self.status()
        os.unlink(self.socket_path)
        with socket.socket(socket.AF_UNIX) as other:
            other.bind(self.socket_path)
            self.reload_with()
            self.wait_for_log("cannot be made again", "another program")
        os.unlink(self.socket_path)
        Path(self.socket_path).write_text("precious")
        self.reload_with()
        self.wait_for_log("cannot be made again", "not a socket")
        self.assertEqual((daemon.stop(), Path(self.socket_path).read_text()), (0, "precious"))

    @needs_libsystemd
    def test_a_socket_that_systemd_made_is_left_to_systemd(self):
        with socket.socket(socket.AF_UNIX) as passed:
            passed.bind(self.socket_path)
            passed.listen()
            daemon = self.launch_daemon("sh", "-c", PASS_IN, ISOPORTD, stdin=passed, env={"LISTEN_FDS": 1})
        os.unlink(self.socket_path)
        self.assert_explains(self.run_program(ISOPORT, "status"), 3, daemon, "restart isoport.socket")
        daemon.send_signal(signal.SIGHUP)
        self.wait_for_log("restart isoport.socket")
        self.assertEqual(os.listdir(self.run_folder), [])
