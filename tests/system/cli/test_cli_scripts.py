"""run, spawn and the control of isolates."""

import json
import signal

from cli_case import CommandTest
from harness import SOURCE

COUNTER = SOURCE / "conf/examples/counter.lua"

ECHO = """
    local iso = require "isoport"
    iso.register("echo", iso.port(function(message) return message end))
"""


class EndToEnd(CommandTest):
    def test_an_isolate_and_a_process_serve_side_by_side(self):
        counter = int(self.cli_output("spawn", COUNTER))
        self.assertEqual(self.cli_output("call", "counter", "5"), "5\n")
        self.assertEqual(self.cli_output("call", "counter", "5"), "10\n")
        listener = self.start_listener("events")
        self.cli_output("post", "events", "-", input='{"door": "open"}\n{"door": "shut"}\n')
        listener.wait_for_output('{"door":"open"}\n{"door":"shut"}\n')
        rows = json.loads(self.cli_output("ports", "--json"))
        ports = {name: row for row in rows for name in row["names"]}
        self.assertEqual((ports["counter"]["owner"], ports["counter"]["received"]), (counter, 2))
        self.assertEqual(ports["events"]["received"], 2)

    def test_values_pass_the_command_the_daemon_and_lua_unchanged(self):
        self.spawn_lua(ECHO)
        values = ["9007199254740993", "-9223372036854775808", "18446744073709551615", "-0.0", "1.0",
                  '{"$float":"nan"}', '{"$float":"-inf"}', "0.30000000000000004", "null", "[]", "{}",
                  "[1,null,2]", '"a\\u0000é"', '{"$bin":"AP8="}', '{"$ext":[-1,"AAAAAQ=="]}',
                  '{"$port":9007199254740991}', '{"$capability":7}', '{"$map":[[1,"one"]]}',
                  '{"$map":[["$port",1]]}']
        for value in values + ["[" + ",".join(values) + "]", "[" * 30 + "]" * 30]:
            self.assertEqual(self.cli_output("call", "echo", value), value + "\n")


class Run(CommandTest):
    def test_a_script_gets_its_argument_and_prints_to_the_command(self):
        self.assertEqual(self.lua_lines("print((...).n + 1)", '{"n": -3}'), ["-2"])
        self.assertEqual(self.lua_lines("print(...)", "-", input='"piped"\r\n'), ["piped"])

    def test_an_empty_script_runs(self):
        self.assertEqual(self.lua_lines(""), [])

    def test_printed_text_keeps_tabs_and_newlines_but_no_other_control(self):
        self.assertEqual(self.run_lua(r'print("a", "é\n\27[2J\r\0\255") print()').stdout,
                         "a\té\n\\x1b[2J\\x0d\\x00\\xff\n\n")

    def test_an_error_exits_1_with_its_traceback_on_standard_error(self):
        result = self.run_cli("run", self.write_lua("""
            local function inner() error("no \\27luck") end
            print("before")
            inner()
        """, "broken.lua"))
        self.assertEqual((result.returncode, result.stdout), (1, "before\n"))
        first, *traceback = result.stderr.splitlines()
        self.assertRegex(first, r"^isoport: failed: .*broken\.lua:1: no \\x1bluck")
        self.assertIn("broken.lua:3", "\n".join(traceback))

    def test_a_script_and_its_descendants_end_with_the_command(self):
        command = self.start_lua("""
            local iso = require "isoport"
            iso.port(print)
            iso.spawn(function() require("isoport").port(print) print("ready") end)
        """)
        command.wait_for_output("ready")
        self.assertEqual(len(self.rows("isolates")), 2)
        command.stop(signal.SIGINT)
        self.wait_until(lambda: not self.rows("isolates"))

    def test_run_exits_3_when_the_daemon_goes(self):
        command = self.start_lua(ECHO)
        self.wait_for_name("echo")
        self.daemon.kill()
        command.wait()
        self.assert_error(command, 3, "disconnected")

    def test_the_text_is_sent_and_a_relative_path_starts_where_the_command_runs(self):
        self.assertEqual(self.cli_output("run", "/dev/stdin", input="print(1)"), "1\n")
        self.write_lua("return 42", "app/answer.lua")
        self.write_lua('print((require "answer"))', "app/main.lua")
        self.assertEqual(self.cli_output("run", "main.lua", cwd=self.folder / "app"), "42\n")

    def test_a_script_that_cannot_be_read_or_compiled_exits_1(self):
        self.write_lua("print(1)\nlocal = 2\n", "typo.lua")
        for command in ("run", "spawn"):
            self.assert_error(self.run_cli(command, "typo.lua"), 1, "invalid", "typo.lua:2:")
            self.assert_error(self.run_cli(command, "absent.lua"), 1, "not_found", "absent.lua")
            self.assert_error(self.run_cli(command, "."), 1, "invalid", "directory")
            self.assert_error(self.run_cli(command, "/dev/zero"), 1, "too_large", "message_size")

    def test_a_script_in_utf16_or_joined_from_files_with_marks_is_refused_with_the_cause(self):
        for encoding in ("utf-16", "utf-16-le", "utf-16-be"):
            script = self.write_file("wide.lua", "print(1)".encode(encoding))
            self.assert_error(self.run_cli("run", script), 1, "invalid", "wide.lua", "UTF-16")
        script = self.write_file("joined.lua", "\ufeffprint(1)\n\ufeffprint(2)\n")
        self.assert_error(self.run_cli("run", script), 1, "invalid", "joined.lua:2:", "byte order mark")

    def test_the_name_of_a_script_is_escaped_in_its_errors(self):
        for source in ("local = 2", "error('raised')"):
            result = self.run_cli("run", self.write_lua(source, "a\x1b[2J.lua"))
            self.assertIn("a\\x1b[2J.lua:1:", result.stderr)
            self.assertNotIn("\x1b", result.stderr + self.daemon.log)


class Control(CommandTest):
    def state(self, isolate):
        return self.rows("isolates", id=isolate)[0]["state"]

    def test_spawn_prints_the_id_of_an_isolate_that_outlives_the_command(self):
        isolate = self.spawn_lua(ECHO, "--name", "parrot")
        self.assertEqual(self.run_cli("isolates").lines[1].split()[:2], [str(isolate), "parrot"])
        self.assertEqual(self.cli_output("call", "echo", "1"), "1\n")

    def test_spawn_fails_with_the_error_of_the_entry(self):
        script = self.write_lua('error("bad start")')
        self.assert_error(self.run_cli("spawn", script), 1, "failed", "bad start")

    def test_the_memory_option_limits_the_isolate(self):
        script = self.write_lua('local text = ("x"):rep(4 << 20)')
        self.cli_output("spawn", script)
        self.assert_error(self.run_cli("spawn", script, "--memory", "1MiB"), 1, "failed", "memory")

    def test_a_paused_spawn_runs_nothing_until_it_is_resumed(self):
        isolate = self.spawn_lua(ECHO, "--paused")
        self.assertRegex(self.cli_output("ping", isolate), r"\Aanswered in \d+\.\d\d ms\n\Z")
        self.assertEqual((self.state(isolate), self.rows("names")), ("paused", []))
        self.cli_output("resume", isolate)
        self.wait_for_name("echo")

    def test_one_resume_lifts_every_pause(self):
        isolate = self.spawn_lua(ECHO, "--name", "parrot")
        self.cli_output("pause", "parrot")
        self.assertEqual(self.state(isolate), "paused")
        handle = self.observer.request("isolate", id=isolate)
        self.observer.request("pause", isolate=handle["control_port"], capability=handle["pause_capability"])
        self.assert_error(self.run_cli("call", "echo", "1", "--timeout", "20ms"), 1, "timeout")
        self.cli_output("resume", "parrot")
        self.assertEqual(self.cli_output("call", "echo", "2"), "2\n")

    def test_stop_returns_when_the_hook_has_run_and_the_isolate_is_gone(self):
        command = self.start_lua("""
            local iso = require "isoport"
            iso.on_stop(function() print("goodbye") end)
            iso.register("server", iso.port(print))
        """, "--name", "server")
        self.wait_for_name("server")
        self.cli_output("stop", "server")
        self.assertEqual(self.rows("isolates"), [])
        self.assertEqual((command.wait(), command.stdout), (0, "goodbye\n"))

    def test_kill_ends_a_busy_isolate_that_stop_gave_up_on(self):
        isolate = self.spawn_lua("""
            local iso = require "isoport"
            iso.register("spinner", iso.port(function() while true do end end))
        """)
        self.cli_output("post", "spinner", "null")
        self.cli_output("ping", isolate)
        self.assert_error(self.run_cli("stop", isolate, "--timeout", "20ms"), 1, "timeout", "kill")
        self.cli_output("kill", isolate)
        self.assertEqual((self.rows("isolates"), self.rows("names")), ([], []))

    def test_an_unknown_or_ambiguous_isolate_is_refused(self):
        for _ in range(2):
            self.spawn_lua('require("isoport").port(print)', "--name", "twin")
        for command in ("pause", "resume", "ping", "stop", "kill"):
            self.assert_error(self.run_cli(command, "nobody"), 1, "not_found", "nobody", "isoport isolates")
            self.assert_error(self.run_cli(command, "twin"), 1, "invalid", "twin")
        self.assert_error(self.run_cli("kill", "999"), 1, "not_found", "999")
        self.assertEqual(len(self.rows("isolates", name="twin")), 2)
