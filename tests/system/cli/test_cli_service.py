"""reload, start and stop, and how configured isolates are listed."""

import json

from cli_case import CommandTest
from config_case import ConfigTest


def service(answer):
    return f'''
        local iso = require "isoport"
        iso.register("service", iso.port(function() return "{answer}" end))
    '''


class Configuration(CommandTest, ConfigTest):
    def test_a_reload_prints_a_line_for_each_change_or_that_there_was_none(self):
        self.start_configured({})
        self.assertEqual(self.cli_output("reload"), "nothing changed\n")
        self.write_config({"limits": {"mailbox_size": "32MiB", "events": 5}})
        self.assertCountEqual(self.run_cli("reload").lines,
                              ["changed limits.mailbox_size", "changed limits.events"])
        self.write_config({"limits": {"mailbox_size": "32MiB"}})
        self.assertEqual(json.loads(self.cli_output("reload", "--json")), {
            "added": [], "removed": [], "restarted": [], "changed": ["limits.events"], "needs_restart": []})

    def test_a_reload_says_what_needs_a_restart(self):
        del self.environment["ISOPORT_SOCKET"]
        self.start_configured({"socket": self.socket_path})
        self.write_config({"socket": self.socket_path + "2"})
        self.assertEqual(self.cli_output("reload", "--socket", self.socket_path),
                         "not changed: socket, which needs a restart of the daemon\n")

    def test_a_broken_file_fails_the_reload_with_its_place(self):
        self.start_configured({})
        self.write_config('{\n"limits": {},}')
        self.assert_error(self.run_cli("reload"), 1, "invalid", "isoport.json", "line 2")


class Configured(CommandTest, ConfigTest):
    def configure(self, source, **entry):
        self.write_lua(source, "etc/service.lua")
        self.start_configured({"isolates": {"service": {"script": "service.lua", **entry}}})

    def states(self):
        return [row["state"] for row in self.rows("isolates")]

    def test_a_reload_names_the_isolates_that_it_added_restarted_and_removed(self):
        self.configure(service("old"))
        self.write_lua("require('isoport').port(print)", "etc/other.lua")
        other = {"other": {"script": "other.lua"}}
        self.write_config({"isolates": {"service": {"script": "service.lua", "message": 1}, **other}})
        self.assertEqual(self.run_cli("reload").lines, ["added other", "restarted service"])
        self.write_config({"isolates": other})
        self.assertEqual(self.run_cli("reload").lines, ["removed service"])

    def test_stop_holds_every_instance_down_until_start(self):
        self.configure(service("here"), instances=2, restart="always")
        self.assertEqual(self.cli_output("call", "service", "1"), '"here"\n')
        for _ in range(2):
            self.assertEqual(self.cli_output("stop", "service"), "")
            self.assertEqual(set(self.states()), {"stopped"})
        self.assertEqual(self.run_cli("isolates").lines[1].split()[:5],
                         ["-", "service", "-", "lua", "stopped"])
        self.assertEqual(self.cli_output("start", "service"), "")
        self.assertEqual([bool(row["id"]) for row in self.rows("isolates")], [True, True])

    def test_a_start_that_fails_gives_the_cause_and_so_does_the_table(self):
        self.configure('error("no \\27[2J luck", 0)', start="on_demand", restart="never")
        self.assert_error(self.run_cli("start", "service"), 1, "failed", "no \\x1b[2J luck")
        headings, row = self.run_cli("isolates").lines
        self.assertEqual(headings.split()[-1], "cause")
        self.assertRegex(row, r" failed .*no \\x1b\[2J luck")

    def test_only_a_configured_isolate_can_be_started(self):
        self.spawn_lua(service("old"), "--name", "service")
        self.assert_error(self.run_cli("start", "service"), 1, "not_found", "service", "isoport isolates")

    def test_a_reload_of_code_that_has_not_started_yet_says_so(self):
        self.configure(service("old"), start="on_demand")
        result = self.run_cli("reload", "service")
        self.assertEqual((result.returncode, result.stdout), (0, ""))
        self.assertIn("service is not running", result.stderr)

    def test_a_reload_of_code_prints_the_id_of_each_new_instance(self):
        self.configure(service("old"), instances=2)
        self.cli_output("start", "service")
        self.write_lua(service("new"), "etc/service.lua")
        ids = [int(line) for line in self.run_cli("reload", "service", "--timeout", "20s").lines]
        self.assertEqual(len(ids), 2)
        self.assertEqual(self.cli_output("call", "service", "1"), '"new"\n')
        self.wait_until(lambda: sorted(row["id"] for row in self.rows("isolates")) == sorted(ids))


class Spawned(CommandTest):
    def test_a_spawned_script_is_reloaded_from_its_file_by_name_or_id(self):
        id = self.cli_output("spawn", self.write_lua(service("first"), "service.lua").name, "--name", "mine")
        self.write_lua(service("second"), "service.lua")
        self.cli_output("reload", id.strip(), cwd="/")
        self.assertEqual(self.observer.call("service", 1), "second")
        self.write_lua(service("third"), "service.lua")
        [id] = json.loads(self.cli_output("reload", "mine", "--json", "--timeout", "forever"))
        self.assertEqual(self.observer.call("service", 1), "third")
        self.assertTrue(self.rows("isolates", id=id, name="mine"))

    def test_the_command_reads_the_file_and_not_the_daemon(self):
        self.cli_output("spawn", "/dev/stdin", "--name", "mine", input=service("old"))
        self.cli_output("reload", "mine", input=service("new"))
        self.assertEqual(self.observer.call("service", 1), "new")

    def test_a_broken_or_missing_file_leaves_the_old_code_serving(self):
        path = self.write_lua(service("old"), "service.lua")
        self.cli_output("spawn", path, "--name", "mine")
        path.write_text("this is not Lua")
        self.assert_error(self.run_cli("reload", "mine"), 1, "failed", "old code", "service.lua:1")
        path.unlink()
        self.assert_error(self.run_cli("reload", "mine"), 1, "not_found", "cannot read", "service.lua")
        self.assertEqual(self.observer.call("service", 1), "old")

    def test_an_unknown_or_ambiguous_isolate_is_not_reloaded(self):
        self.assert_error(self.run_cli("reload", "twin"), 1, "not_found", "twin", "isoport isolates")
        for _ in range(2):
            self.spawn_lua("require('isoport').port(print)", "--name", "twin")
        self.assert_error(self.run_cli("reload", "twin"), 1, "invalid", "twin")
