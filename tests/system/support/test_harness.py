"""The tests' own guards: a test cannot harm the machine that runs it, or leave a process behind."""

import os
import signal
import sys
import textwrap
import unittest
from pathlib import Path

import pytest

import harness
from clean_environment import RSS_CAP_MIB, clean_environment
from manual_commands import Forbidden, check_commands
from process_group import signal_descendant

FOLDER = Path(__file__).resolve().parent

# Starts a daemon, and a shell with a child, which both ignore SIGTERM.
UNTIDY_TEST = """
    import harness, signal, sys, unittest

    class Untidy(harness.SystemTest):
        def runTest(self):
            shell = self.start_program("sh", "-c", "trap '' TERM; sleep 600 & echo $!; wait")
            self.wait_until(lambda: shell.lines)
            print(self.daemon.pid, shell.pid, *shell.lines, flush=True)
            {ending}

    sys.exit(not unittest.TextTestRunner().run(Untidy()).wasSuccessful())
"""


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


class Processes(harness.SystemTest):
    def run_untidy_test(self, ending, **variables):
        source = textwrap.dedent(UNTIDY_TEST).format(ending=ending)
        # The inherited ISOPORT_BUILD may be relative, and the child runs in another folder.
        return self.run_program(sys.executable, "-c", source, env={
            "PYTHONPATH": FOLDER, "TMPDIR": self.folder, "ISOPORTD": harness.ISOPORTD, **variables})

    def test_a_program_that_signals_its_group_reaches_only_its_own_test(self):
        sleeper = self.start_program("sleep", 600)
        self.run_program("sh", "-c", "kill -s TERM 0")
        self.assertEqual(sleeper.wait(), -signal.SIGTERM)
        self.assertEqual(os.getpgid(self.start_program("sleep", 600).pid), self.process_group.id)

    def test_no_process_outlives_its_test_even_if_it_left_the_group(self):
        result = self.run_untidy_test(
            'print(self.run_program("sh", "-c", "setsid sleep 600 & echo $!").stdout)')
        self.assertEqual(result.returncode, 0, result)
        self.assertEqual([is_running(pid) for pid in result.stdout.split()], [False] * 4)

    def test_the_group_ends_when_the_runner_is_killed(self):
        result = self.run_untidy_test("signal.raise_signal(signal.SIGKILL)")
        self.assertEqual((result.returncode, len(result.stdout.split())), (-signal.SIGKILL, 3), result)
        self.wait_until(lambda: not any(map(is_running, result.stdout.split())), "the processes to end")

    def test_only_a_descendant_may_be_signalled(self):
        for pid in (0, -1, 1, os.getpid(), os.getppid()):
            with self.subTest(pid), self.assertRaisesRegex(AssertionError, "refusing to signal"):
                signal_descendant(pid, 0)
        shell = self.start_program("sh", "-c", "sleep 600 & echo $!; wait $!")
        signal_descendant(int(self.wait_until(lambda: shell.lines)[0]), signal.SIGKILL)
        self.assertEqual(shell.wait(), 128 + signal.SIGKILL)

    def test_a_daemon_inherits_nothing_from_a_service_manager(self):
        inherited = dict(NOTIFY_SOCKET=self.folder / "notify", WATCHDOG_USEC=1000, WATCHDOG_PID=1,
                         LISTEN_FDS=1, LISTEN_PID=1, LISTEN_FDNAMES="a")
        result = self.run_untidy_test('print(open(f"/proc/{self.daemon.pid}/environ").read())', **inherited)
        self.assertIn("ISOPORT_SOCKET=", result.stdout)
        self.assertEqual([name for name in inherited if name in result.stdout], [])

    def test_a_daemon_has_a_small_memory_limit(self):
        self.assertEqual(self.status()["limits"]["memory"], 512 << 20)

    @pytest.mark.asan
    @pytest.mark.tsan
    @unittest.skipUnless(harness.SANITIZED, "only sanitizer builds have an RSS cap")
    def test_a_sanitizer_ends_a_daemon_that_passes_the_rss_cap(self):
        # The same options with a cap that any daemon passes, and with the report sent to standard error.
        variables = {name: options.replace(f"={RSS_CAP_MIB}", "=1")
                     for name, options in clean_environment({}).items()}
        self.assertIn("hard rss limit exhausted", self.run_program(harness.ISOPORTD, env=variables).stderr)


class CheckPrograms(harness.SystemTest):
    def run_one(self, script):
        program = self.write_file("program", f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
        return self.run_program("sh", "-c", 'exec "$@" 9>&2', "sh", sys.executable,
                                harness.SOURCE / "tests/run_one.py", program, env={"PYTHONPATH": FOLDER})

    def test_the_summary_is_shown_and_what_is_left_running_is_ended(self):
        result = self.run_one("setsid sleep 600 & echo $!; echo '100%: Checks: 3, Failures: 0'")
        self.assertEqual((result.returncode, result.stderr), (0, "100%: Checks: 3, Failures: 0\n"))
        self.assertFalse(is_running(result.lines[0]))

    def test_a_signal_to_its_group_goes_no_further(self):
        bystander = self.start_program("sleep", 600)
        self.assertEqual(self.run_one("kill -s TERM 0").returncode, 1)
        self.assertEqual(bystander.kill(), -signal.SIGKILL)

    def test_a_failure_and_a_run_of_no_tests_both_fail(self):
        self.assertEqual(self.run_one("echo '50%: Checks: 2, Failures: 1'; exit 1").returncode, 1)
        result = self.run_one("echo '100%: Checks: 0, Failures: 0'")
        self.assertEqual(result.returncode, 1)
        self.assertIn("ran no tests", result.stderr)


class AllowList(unittest.TestCase):
    FOLDER = Path("/tmp/own")

    def test_commands_that_stay_in_the_folder_pass(self):
        for script in ("isoport status  # then; reboot", "seq 3 | isoport post a - 2>>log &",
                       "cat >/tmp/own/a.lua <<'END'\nreboot()\nEND", "runuser -u nobody -- isoport ports",
                       "kill $(jobs -p); wait", "isoport call a '`$(reboot)`'", "cp -r a ~/b && cd ~/b"):
            self.assertEqual(check_commands(script, self.FOLDER), script)

    def test_any_other_is_refused_wherever_it_stands(self):
        for script in ("systemctl stop isoport", "isoport status\nreboot", "echo a && reboot", "A=1 reboot",
                       "echo $(reboot)", 'echo "$(reboot)"', "echo `reboot`", "exec reboot", "$program",
                       "runuser -u nobody -- reboot", "runuser -c reboot root", "isoport serve a -- reboot",
                       "for a in 1; do reboot; done", "cat <<'END'\nEND\nreboot", "cat <(reboot)",
                       "kill -9 -1", "kill 1", "kill $(cat pid)", "echo >/etc/isoport/isoport.json",
                       "cp a /tmp/own/../b", "cd ..", "export ISOPORT_SOCKET=/run/isoport/isoport.sock",
                       "isoport --socket=/run/isoport/isoport.sock status", "exec 3<>/dev/tcp/192.0.2.1/80"):
            with self.subTest(script), self.assertRaises(Forbidden, msg=script):
                check_commands(script, self.FOLDER)
