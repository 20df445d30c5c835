"""Arguments, help, exit statuses and finding the daemon."""

import re

from cli_case import CommandTest
from harness import ISOPORT

COMMANDS = "post call describe listen serve lookup watch publish subscribe retained " \
           "queue queues enqueue jobs job store stores backup " \
           "run spawn pause resume ping stop kill start reload " \
           "ports names isolates programs clients status inspect " \
           "top trace events graph metrics nodes".split()


class WithoutDaemon(CommandTest):
    def isoport(self, *arguments, **options):
        return self.run_program(ISOPORT, *arguments, **options)

    def test_help_lists_every_command_and_each_has_its_own(self):
        overview = self.isoport("--help")
        self.assertEqual((overview.returncode, overview.stderr), (0, ""))
        self.assertEqual(re.findall(r"^  ([a-z]+) ", overview.stdout, re.M), COMMANDS)
        for command in COMMANDS:
            result = self.isoport(command, "--help")
            self.assertEqual(result.returncode, 0, result)
            self.assertTrue(result.stdout.startswith(f"Usage: isoport {command} "), result)
        self.assertIn("--count N", self.isoport("help", "listen").stdout)
        self.assertIn("serve NAME [OPTIONS] -- COMMAND...\n", self.isoport("help", "serve").stdout)

    def test_version_is_one_line(self):
        self.assertRegex(self.isoport("--version").stdout, r"\Aisoport \d+\.\d+\.\d+\n\Z")

    def test_wrong_usage_exits_2_and_says_what_is_wrong(self):
        for arguments, words in [
            ([], "no command"),
            (["send", "a", "1"], "unknown command send"),
            (["post", "a"], "usage: isoport post TO [METHOD] [JSON|-]"),
            (["post", "a", '{"a":', "1}"], "too many: 1}"),
            (["ports", "--jsn"], "unknown option --jsn"),
            (["ports", "--count", "1"], "ports has no option --count"),
            (["ports", "--json=yes"], "--json takes no value"),
            (["call", "a", "1", "--timeout"], "--timeout needs a value"),
            (["call", "a", "1", "--timeout", "5"], "250ms"),
            (["listen", "a", "--count=-1"], "not a count"),
            (["listen", "a", "--pool", "--topic"], "only one of"),
            (["serve", "a", "--"], "usage: isoport serve NAME -- COMMAND"),
            (["serve", "a", "--jobs", "0", "--", "cat"], "from 1 to 500"),
            (["serve", "a", "--jobs", "501", "--", "cat"], "from 1 to 500"),
            (["reload", "--timeout", "1s"], "only to isoport reload ISOLATE"),
            (["spawn", "a.lua", "--memory", "64MB"], "MiB"),
            (["spawn", "a.lua", "--memory", "0"], "cannot be 0"),
            (["watch", "18446744073709551616"], "too large for an id"),
            (["\x1b[2J\n"], "\\x1b[2J\\n"),
        ]:
            with self.subTest(arguments):
                self.assert_error(self.isoport(*arguments), 2, "invalid", words)

    def test_broken_json_exits_2_with_its_line_and_column(self):
        for command in (["post", "a"], ["call", "a"], ["listen", "a", "--reply"], ["run", "a.lua"]):
            result = self.isoport(*command, '{"a": 1,\n "b": tru}')
            self.assert_error(result, 2, "invalid", "line 2, column 7")

    def test_a_message_too_deep_is_refused_with_the_limit(self):
        result = self.isoport("post", "a", "[" * 31 + "]" * 31)
        self.assert_error(result, 2, "invalid", "column 31", "30 levels")

    def test_no_daemon_exits_3_with_the_path_tried_and_how_to_start_one(self):
        for arguments in (["status"], ["post", "a", "1"], ["post", "a", "-"], ["listen", "a"], ["kill", "a"],
                          ["serve", "a", "--", "cat"], ["reload"], ["start", "a"], ["stop", "a"]):
            self.assert_error(self.isoport(*arguments), 3, "disconnected", self.socket_path, "isoportd")

    def test_a_socket_path_too_long_is_refused_with_the_limit(self):
        self.assert_error(self.isoport("status", "--socket", self.folder / ("s" * 108)), 2, "invalid",
                          "too long", "107")

    def test_a_closed_or_full_output_is_an_error(self):
        closed = self.run_program("sh", "-c", 'exec "$0" --version >&-', ISOPORT)
        self.assert_error(closed, 1, "failed", "standard output")
        with open("/dev/full", "wb") as full:
            self.assert_error(self.isoport("--version", stdout=full), 1, "failed", "No space left")


class WithDaemon(CommandTest):
    def test_options_stand_anywhere_and_a_negative_number_is_a_message(self):
        listener = self.start_listener("numbers", "--count=4")
        self.cli_output("--timeout", "2s", "post", "numbers", "-5")
        self.cli_output("post", "--timeout=forever", "numbers", "-0.5")
        self.cli_output("post", "numbers", "-1e3", "--timeout", "2s")
        self.cli_output("post", "--text", "--", "numbers", "--help")
        self.assertEqual(listener.wait(), 0)
        self.assertEqual(listener.lines, ["-5", "-0.5", "-1000.0", '"--help"'])

    def test_the_socket_option_beats_the_variable_which_beats_the_runtime_folder(self):
        absent = str(self.folder / "absent.sock")
        self.cli_output("status", "--socket", self.socket_path, env={"ISOPORT_SOCKET": absent})
        self.assert_error(self.run_cli("status", env={"ISOPORT_SOCKET": absent}), 3, "disconnected", absent)
        self.assertIn(self.socket_path, self.cli_output("status", env={"ISOPORT_SOCKET": None}))

    def test_a_command_that_has_no_descriptor_left_to_wait_on_says_so(self):
        def run(limit, *arguments):
            return self.run_program("prlimit", f"--nofile={limit}", ISOPORT, *arguments,
                                    env={"ISOPORT_TRANSPORT": "socket"})

        self.need_daemon()
        just_enough_to_connect = next(limit for limit in range(4, 16) if run(limit, "status").returncode == 0)
        for arguments in (["listen", "a"], ["trace"], ["graph"], ["top"]):
            with self.subTest(arguments):
                result = run(just_enough_to_connect, *arguments)
                self.assertEqual(result.returncode, 1, result)
                self.assertIn("isoport: limit: cannot make a descriptor to poll", result.stderr)
