"""isoport serve."""

import os
import signal
from pathlib import Path

import pytest

from cli_case import CommandTest

pytestmark = pytest.mark.transport

# Says that it has started, and waits to be let go.
GATED = 'read n; echo $$ > started.$n; until [ -e go ]; do sleep 0.01; done; echo $n'


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


class ServeTest(CommandTest):
    limits = {"call_timeout": "30s"}

    def serve(self, *command, options=()):
        server = self.start_cli("serve", "service", *options, "--", *command)
        self.addCleanup(server.stop)
        self.wait_until(lambda: any(row["names"] and row["owner"] == client["id"]
                                    for client in self.rows("clients", pid=server.pid)
                                    for row in self.rows("ports")), "serve to hold its name")
        return server

    def serve_script(self, script, *options):
        return self.serve("sh", "-c", script, options=options)

    def call(self, message=None):
        return self.observer.call("service", message)

    def pid_in(self, name):
        path = self.folder / name
        return int(self.wait_until(lambda: path.exists() and path.read_text(), name))

    def started(self):
        return sorted(path.suffix for path in self.folder.glob("started.*"))


class Replies(ServeTest):
    def test_the_message_is_one_line_of_json_and_the_output_is_the_reply(self):
        self.serve("tee", "input")
        message = {"text": "two\nlines", "bytes": b"\xff", "big": 2**64 - 1}
        self.assertEqual(self.call(message), message)
        self.assertEqual((self.folder / "input").read_text(),
                         '{"text":"two\\nlines","bytes":{"$bin":"/w=="},"big":18446744073709551615}\n')

    def test_output_is_json_or_else_text_or_else_bytes_and_nothing_is_null(self):
        self.serve("cat", "output")
        for output, reply in [(b"", None), (b"\n", None), (b"\xef\xbb\xbf[1,\r\n 2]\r\n", [1, 2]),
                              (b"hello\n", "hello"), (b"a\r\n", "a"), (b"a\n\n", "a\n"), (b"1\n2\n", "1\n2"),
                              (b"007", "007"), (b"a\0b", "a\0b"), (b"\xff\n", b"\xff\n"),
                              ("\ufeffa\n\ufeffb\n".encode(), "a\nb"), ("\ufeff\r\n".encode(), None),
                              (b"\xef\xbb\xbf\xff", b"\xef\xbb\xbf\xff")]:
            with self.subTest(output):
                self.write_file("output", output)
                self.assertEqual(self.call(), reply)

    def test_no_shell_reads_the_words(self):
        self.serve("echo", "$HOME; *", "--help")
        self.assertEqual(self.call("$(id)"), "$HOME; * --help")

    def test_the_sender_is_in_the_environment(self):
        self.environment["ISOPORT_SENDER_UID"] = "12345"
        self.serve("printenv", "ISOPORT_SENDER_UID", "ISOPORT_SENDER_PID")
        self.assertEqual(self.call(), f"{os.getuid()}\n{os.getpid()}")

    def test_a_command_starts_with_ordinary_signals(self):
        self.serve("grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status")
        masks = [int(line.split()[1], 16) for line in self.call().splitlines()]
        self.assertEqual([mask & 0x7fffffff for mask in masks], [0, 0])


class Failures(ServeTest):
    def test_a_bad_exit_or_a_signal_fails_the_call_with_the_error_output(self):
        self.serve_script('read n; echo 1; echo "no way" >&2; [ $n = 0 ] && kill -9 $$; exit $n')
        with self.refused("failed", "sh exited with status 3: no way"):
            self.call(3)
        with self.refused("failed", "signal 9", "no way"):
            self.call(0)

    def test_a_post_that_fails_is_told_on_standard_error_with_its_controls_escaped(self):
        server = self.serve_script(r"printf '\033[2J' >&2; exit 1")
        self.observer.post("service", 1)
        server.wait_for_output("isoport: failed: sh exited with status 1: \\x1b[2J\n")

    def test_a_command_that_cannot_start_is_an_error_at_once_or_when_it_goes(self):
        self.assert_error(self.run_cli("serve", "service", "--", "echo hello"), 1, "not_found", "echo hello")
        program = self.write_file("program", "#!/bin/sh\necho 1\n")
        self.assert_error(self.run_cli("serve", "service", "--", program), 1, "denied", "program")
        program.chmod(0o755)
        self.serve(program)
        self.assertEqual(self.call(), 1)
        program.unlink()
        with self.refused("failed", "cannot start", "No such file"):
            self.call()

    def test_a_script_that_the_system_will_not_run_is_explained(self):
        script = self.write_file("script", "")
        script.chmod(0o755)
        self.serve(script)
        for text, cause in ((b"echo 1\n", "must start with a #! line"),
                            (b"\xef\xbb\xbf#!/bin/sh\necho 1\n", "must start with a #! line"),
                            (b"#!/bin/sh\r\necho 1\r\n", "CRLF"),
                            (b"#!/no/such/shell\n", "its interpreter is missing")):
            script.write_bytes(text)
            with self.subTest(text), self.refused("failed", str(script), cause):
                self.call()

    def test_a_command_need_not_read_its_input(self):
        self.serve("true")
        self.assertIsNone(self.call("x" * 1_000_000))

    def test_output_past_the_limit_fails_the_call_and_error_output_is_cut_to_its_end(self):
        self.start_daemon(message_size="64KiB")
        self.serve_script('''read n; case $n in
            1) exec yes;;
            2) head -c 100000 /dev/zero;;
            3) yes | head -c 3000000 >&2; echo last >&2; exit 1;;
        esac''')
        with self.refused("failed", "killed", "131072 bytes"):
            self.call(1)
        with self.refused("failed", "cannot be the reply", "message_size"):
            self.call(2)
        with self.refused("failed", "status 1: ...", "y\nlast") as error:
            self.call(3)
        self.assertLess(len(error["message"]), 5000)

    def test_a_child_that_holds_the_pipes_does_not_hold_the_reply_and_is_ended(self):
        self.serve_script("sleep 600 & echo $!")
        child = self.call()
        self.wait_until(lambda: not is_running(child))

    def test_a_flood_of_posts_is_held_back_and_none_that_was_accepted_is_lost(self):
        self.start_daemon(mailbox_size="256KiB", message_size="128KiB")
        self.serve_script("until [ -e go ]; do sleep 0.01; done; cut -d, -f1 >> seen")
        accepted = 0
        with self.refused("full"):
            while accepted < 200:
                self.observer.post("service", [accepted, "x" * 100_000], timeout_ms=100)
                accepted += 1
        self.write_file("go", "")
        self.call([accepted, 0])
        self.assertEqual((self.folder / "seen").read_text().split(), [f"[{n}" for n in range(accepted + 1)])


class Jobs(ServeTest):
    def test_no_more_than_jobs_run_at_once(self):
        self.serve_script(GATED, "--jobs", "2")
        calls = [self.observer.start_call("service", n) for n in (1, 2, 3)]
        self.pid_in("started.1"), self.pid_in("started.2")
        self.assertEqual(self.started(), [".1", ".2"])
        self.write_file("go", "")
        self.assertEqual([self.observer.value(call) for call in calls], [1, 2, 3])

    def test_a_busy_member_of_a_pool_leaves_calls_for_one_that_joins_later(self):
        self.serve_script(GATED, "--pool", "--jobs", "2")
        calls = [self.observer.start_call("service", n) for n in (1, 2, 3)]
        self.pid_in("started.2")
        self.serve("echo", "second", options=["--pool"])
        self.assertEqual(self.observer.value(calls[2]), "second")
        self.write_file("go", "")
        self.assertEqual([self.observer.value(call) for call in calls[:2]], [1, 2])


class Ending(ServeTest):
    def test_a_signal_gives_up_the_name_fails_the_calls_and_leaves_no_process(self):
        for number in (signal.SIGTERM, signal.SIGINT):
            server = self.serve_script(f"sleep 600 & echo $! > child.{number}; wait")
            running, waiting = (self.observer.start_call("service", n) for n in (1, 2))
            self.observer.post("service", 3)
            child = self.pid_in(f"child.{number}")
            self.assertEqual(server.stop(number), 0)
            self.assertEqual(self.rows("names"), [])
            self.assertIn("signal 15", self.observer.result(running).error["message"])
            error = self.observer.result(waiting).error
            self.assertEqual((error["code"], error["delivered"]), ("closed", False))
            self.assertIn("1 post to service not run", server.stderr)
            self.wait_until(lambda: not is_running(child))

    def test_a_command_that_ignores_sigterm_is_killed_after_the_name_has_gone(self):
        server = self.serve_script("trap '' TERM; " + GATED)
        self.observer.post("service", 1)
        command = self.pid_in("started.1")
        server.send_signal(signal.SIGTERM)
        self.wait_until(lambda: not self.rows("names"))
        self.assertEqual(server.wait(), 0)
        self.assertFalse(is_running(command))

    def test_it_holds_its_name_again_after_a_restart_even_while_it_is_busy(self):
        server = self.serve_script(GATED)
        self.observer.start_call("service", 1)
        self.pid_in("started.1")
        self.daemon.kill()
        self.start_daemon()
        server.wait_for_output("reconnected")
        self.write_file("go", "")
        self.assertEqual(self.call(2), 2)

    def test_a_lost_name_ends_it_and_its_commands(self):
        server = self.serve_script(GATED)
        self.observer.post("service", 1)
        command = self.pid_in("started.1")
        self.restart_daemon_and_take("service", server)
        self.assertEqual(server.wait(), 1)
        self.assertRegex(server.stderr, r"isoport: exists: lost the name service.*\n\Z")
        self.assertFalse(is_running(command))
        self.assertTrue(self.rows("names", name="service"), "it took the name from its new holder")
