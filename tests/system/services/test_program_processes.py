"""The processes of programs: what they inherit, where their output goes, and that none is left behind."""

import os
import resource
import signal
from pathlib import Path

import pytest

from program_case import ProgramTest, evaluator, is_alive, shell

# Prints the pids of a child in the program's process group, and of one in another group of its session.
FAMILY = "sleep 1000 & echo $!; timeout 1000 sh -c 'echo $$; exec sleep 1000' & wait"


class Inheritance(ProgramTest):
    def test_a_program_inherits_no_descriptor_signal_state_or_variable_of_systemd(self):
        def prepare_daemon():
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
            signal.signal(signal.SIGUSR1, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_NOFILE, (200, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

        variables = {"NOTIFY_SOCKET": self.folder / "notify", "LISTEN_FDS": 1, "LISTEN_PID": 1,
                     "LISTEN_FDNAMES": "x", "WATCHDOG_USEC": 10**9, "JOURNAL_STREAM": "1:1"}
        programs = {"svc": {"command": ["sleep", "1000"], "provides": []},
                    "ends": shell("exit 3", restart="never")}
        with open(os.devnull) as stray:
            self.start_configured({"programs": programs}, "--socket", "isoport.sock",
                                  preexec_fn=prepare_daemon, pass_fds=[stray.fileno()],
                                  env={**variables, "KEPT": "1", "ISOPORT_SOCKET": "x"})
        pid = self.wait_for_program("running")["pid"]
        proc = Path(f"/proc/{pid}")
        self.wait_until(lambda: "(sleep) S" in (proc / "stat").read_text())
        self.assertEqual(sorted(os.listdir(proc / "fd")), ["0", "1", "2"])
        self.assertEqual((os.readlink(proc / "fd/0"), (proc / "cwd").resolve()),
                         (os.devnull, self.folder / "etc"))
        status = dict(line.split(":\t", 1) for line in (proc / "status").read_text().splitlines())
        self.assertEqual((int(status["SigBlk"], 16), int(status["SigIgn"], 16)), (0, 0))
        self.assertEqual((os.getpgid(pid), resource.prlimit(pid, resource.RLIMIT_NOFILE)[0]), (pid, 200))
        assignments = (proc / "environ").read_text().split("\0")
        self.assertEqual([each for each in assignments if each.partition("=")[0] in {*variables, "KEPT"}],
                         ["KEPT=1"])
        self.assertEqual([each for each in assignments if each.startswith("ISOPORT_SOCKET=")],
                         [f"ISOPORT_SOCKET={self.socket_path}"])
        self.wait_for_program("failed", "ends", cause="it exited with status 3")

    def test_no_shell_reads_the_arguments(self):
        self.start_programs({"svc": {"command": ["printf", "[%s]", "$HOME; *", ""], "provides": []}})
        self.assertEqual(self.wait_for_lines(1), ["[$HOME; *][]"])


class Output(ProgramTest):
    def test_each_line_is_logged_as_text(self):
        self.start_programs({"svc": shell(
            r"echo out; echo err >&2; printf 'a\033[2Jb\0c\377%%s\r\n'; printf '%09000d\n' 0; printf last")})
        self.assertEqual(self.wait_for_lines(5),
                         ["out", "err", r"a\x1b[2Jb\x00c\xff%s", "0" * 2000 + " [cut]", "last"])

    def test_a_flood_is_limited_and_counted(self):
        self.start_programs({"svc": shell("seq 200000")})
        self.wait_for_program("stopped")
        self.daemon.wait_for_output("lines of the program svc were not logged")
        self.assertEqual(self.daemon.log.count("the program svc prints faster than the log's limit"), 1)
        self.assertEqual(self.logged()[:1000], [str(number) for number in range(1, 1001)])
        self.assertLess(len(self.logged()), 10000)


class Ending(ProgramTest):
    def start_family(self):
        self.start_programs({"svc": shell(FAMILY)})
        return [self.wait_for_program("running")["pid"], *map(int, self.wait_for_lines(2))]

    def test_the_whole_session_ends_with_the_program(self):
        leader, *children = self.start_family()
        self.kill_program(leader)
        self.wait_for_program("running", restarts=1)
        self.wait_until_gone(*children)
        self.wait_until(lambda: not Path(f"/proc/{leader}").exists(), "the daemon to reap the program")

    def test_the_whole_session_ends_with_the_daemon(self):
        self.start_programs({"svc": shell(FAMILY)}, limits={"stop_timeout": "300ms"})
        children = list(map(int, self.wait_for_lines(2)))
        self.assertEqual(self.daemon.stop(), 0)
        self.wait_until_gone(*children)

    def test_the_process_group_ends_when_the_daemon_is_killed(self):
        leader, child, _ = self.start_family()
        self.assertTrue(is_alive(child))
        self.daemon.kill()
        self.wait_until_gone(leader, child)

    @pytest.mark.transport
    def test_a_child_that_escapes_with_the_connection_does_not_hold_up_the_restart(self):
        self.start_programs({"svc": evaluator()})
        escaped = self.observer.call("svc", "subprocess.Popen(['sleep', '1000'], start_new_session=True, "
                                            "pass_fds=[client.socket.fileno()]).pid")
        self.kill_program()
        self.wait_for_program("running", restarts=1)
        self.assertEqual((self.observer.call("svc", "1"), is_alive(escaped)), (1, True))

    @pytest.mark.asan
    @pytest.mark.tsan
    def test_starts_and_stops_in_any_order_leave_no_descriptor(self):
        self.start_programs({"svc": shell("exec sleep 1000", instances=3, start="on_demand")})
        self.wait_for_program("stopped")
        before = self.count_descriptors()
        for _ in range(20):
            requests = [self.observer.start_request(method, name="svc") for method in ("start", "stop") * 2]
            self.observer.request("start", name="svc")
            self.observer.request("stop", name="svc")
            self.assertLessEqual({self.observer.result(id).code for id in requests}, {None, "closed"})
        self.assertEqual(self.count_descriptors(), before)
