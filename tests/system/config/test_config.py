"""Reading the configuration, and isoportd --check."""

import json
import os
import re

import harness
from config_case import ConfigTest
from native_case import MODULES, build_module


def isolate(**entry):
    return {"isolates": {"a": {"script": "a.lua", **entry}}}


class Settings(ConfigTest):
    def test_every_limit_can_be_set(self):
        self.memory_limit = None
        defaults = self.status()["limits"]
        self.daemon.stop()
        wanted = {key: 1 << 30 for key in defaults}
        self.start_configured({"limits": wanted, "workers": {"max": 7}})
        self.assertEqual((self.status()["limits"], self.status()["max_workers"]), (wanted, 7))

    def test_a_limit_takes_a_unit(self):
        self.start_configured(
            {"limits": {"mailbox_size": "1.5MiB", "send_timeout": "2m", "event_time": "off"}})
        limits = self.status()["limits"]
        self.assertEqual([limits["mailbox_size"], limits["send_timeout"], limits["event_time"]],
                         [3 << 19, 120000, 0])

    def test_a_byte_order_mark_and_crlf_read_like_a_clean_file(self):
        self.start_configured('\ufeff{\r\n"limits":\r\n{"ports": 12}\r\n}\r\n')
        self.assertEqual(self.status()["limits"]["ports"], 12)
        self.assert_refused('\ufeff{\r\n  "limit": {}}', "line 2, column 3")
        self.assert_refused('\ufeff{"limit": {}}', "line 1, column 2")

    def test_the_socket_comes_from_the_flag_then_the_variable_then_the_file(self):
        for name, flags, variable in (("flag", ["--socket", self.folder / "flag"], self.folder / "variable"),
                                      ("variable", [], self.folder / "variable"), ("etc/file", [], None)):
            self.socket_path = str(self.folder / name)
            daemon = self.start_configured({"socket": "./file"}, *flags, env={"ISOPORT_SOCKET": variable})
            self.assertEqual(self.status()["socket"], self.socket_path)
            daemon.stop()

    def test_a_bad_configuration_stops_the_start(self):
        result = self.run_program(harness.ISOPORTD, "--config", self.write_config({"workers": 4}))
        self.assertEqual(result.returncode, 1)
        self.assertIn("workers: expected an object in { }, found 4", result.stderr)
        self.assertFalse(os.path.exists(self.socket_path))

    def test_a_second_config_flag_is_refused(self):
        self.assertEqual(self.check("--config", "other.json").returncode, 2)


class Check(ConfigTest):
    def test_the_manuals_example_passes_in_one_line_and_nothing_listens(self):
        manual = (harness.SOURCE / "docs/configuration.md").read_text()
        path = self.write_config(re.search(r"```json\n(.*?)```", manual, re.S)[1])
        self.write_config("", "thermostat.lua")
        build_module(self.folder / "etc/resize.so", MODULES / "hoarder.c")
        result = self.check()
        self.assertEqual((result.returncode, result.stdout, result.stderr),
                         (0, f"ok: {path}: 1 file, 2 isolates, 2 access rules, 1 queue\n", ""))
        self.assertEqual(list(self.folder.glob("*.sock*")), [])

    def test_a_script_must_be_a_file_that_can_be_read(self):
        self.assert_refused(isolate(), "isoport.json: isolates.a: cannot read", "/etc/a.lua")
        os.mkfifo(self.folder / "etc/a.lua")
        self.assert_refused(isolate(), "a.lua is not a regular file")

    def test_a_script_must_compile_and_is_not_run(self):
        self.write_config("\nlocal = 1", "a.lua")
        self.assert_refused(isolate(), "isoport.json: isolates.a: ", "a.lua:2:")
        self.write_config("\ufeff#!/usr/bin/isoport run\r\nerror('it ran')\r\n", "a.lua")
        self.assertEqual(self.check().returncode, 0)

    def test_a_module_must_be_a_whole_library(self):
        self.write_config("text", "a.so")
        self.assert_refused({"isolates": {"a": {"module": "a.so"}}}, "isolates.a: ", "not a shared library")
        os.truncate(build_module(self.folder / "etc/a.so", MODULES / "hoarder.c"), 2000)
        self.assert_refused(None, "isolates.a: ", "cut short")

    def test_a_message_must_fit_the_limit_in_force(self):
        self.write_config("", "a.lua")
        self.assert_refused({**isolate(message="x" * 100), "limits": {"message_size": 64}}, "message_size")
        self.assertEqual(self.check("--limit", "message_size=1KiB").returncode, 0)

    def test_ten_thousand_isolates_are_read(self):
        self.write_config("", "a.lua")
        self.write_config({"isolates": {f"a{index}": {"script": "a.lua"} for index in range(10000)}})
        self.assertIn("10000 isolates", self.check().stdout)


class Mistakes(ConfigTest):
    def assert_each_refused(self, *cases):
        for config, *words in cases:
            with self.subTest(config=config):
                self.assert_refused(config, f"{self.folder}/etc/isoport.json", *words)

    def test_an_unknown_key_gets_its_place_its_path_and_the_nearest_key(self):
        self.assert_each_refused(
            ('{"limits": {\n  "ports": 1,  "mailbox_sise": 1}}', "line 2, column 16: limits.mailbox_sise:",
             'did you mean "mailbox_size"?'),
            ({"Workers": {}}, 'did you mean "workers"?'),
            (isolate(grants={"file": []}), "isolates.a.grants.file:", '"files"'),
            ({"access": [{"user": 1}, {"usr": 1}]}, "access[1].usr:", '"user"'),
            ({"workers": {"threads": 1}}, '"max" or "idle"'))

    def test_a_repeated_key_gets_both_places(self):
        self.assert_each_refused(
            ('{"limits": {"ports": 1,\n"ports": 2}}', "line 2, column 1: limits.ports:", "line 1, column 13"),
            ('{"isolates": {"a": {"script": "a"},\n"a": {}}}', "line 2, column 1", "line 1, column 15"),
            ('{"isolates": {"a": {"script": "a",\n"message": {"k": 1, "k": 2}}}}', "isolates.a.message:",
             'line 2, column 21: the key "k" is repeated'))

    def test_a_wrong_value_gets_its_place_and_what_would_do(self):
        self.assert_each_refused(
            ('{"limits":\n {"memory": "8MB"}}', "line 2, column 13: limits.memory:", "8MiB"),
            ([], "expected an object"),
            ({"limits": {"ports": 0}}, "at least 1"),
            ({"limits": {"ports": 1.5}}, "whole number"),
            ({"limits": {"send_timeout": -1}}, "expected a duration"),
            ({"workers": {"max": 1025}}, "at most 1024"),
            ({"socket": "/" + "s" * 200}, "too long"),
            ({"socket": None}, "expected text in double quotes, found null"),
            ({"script_path": "lua"}, "expected a list"),
            ({"script_path": ["lua", ""]}, "script_path[1]:", "empty"),
            ({"script_path": ["x" * 5000]}, "under 4096 bytes"),
            (isolate(restart="on-failure"), '"never", "on_failure" or "always"'),
            (isolate(start=True), '"boot" or "on_demand"'),
            (isolate(instances=0), "isolates.a.instances:"),
            (isolate(grants={"listen": [80]}), "isolates.a.grants.listen[0]:"),
            ({"access": [{"user": 1, "admin": "false"}]}, "expected true or false"))

    def test_an_isolate_has_one_program_of_the_right_kind(self):
        self.assert_each_refused(
            ({"isolates": {"a": {}}}, "neither"),
            (isolate(module="a.so"), "both"),
            (isolate(script="a.so"), 'write "module"'),
            ({"isolates": {"a": {"module": "a.lua"}}}, 'write "script"'))

    def test_names_and_patterns_obey_the_rule_for_names(self):
        self.assert_each_refused(
            ({"isolates": {"12": {"script": "a.lua"}}}, "not all digits"),
            (isolate(provides=["a.*"]), "isolates.a.provides[0]:", "no @ or *"),
            ({"access": [{"user": 1, "send": ["*", "a b*"]}]}, "access[0].send[1]:", "white space"))

    def test_a_rule_is_for_one_user_or_group(self):
        self.assert_each_refused(
            ({"access": [{"admin": True}]}, "neither"),
            ({"access": [{"user": 1, "group": 1}]}, "both"),
            ({"access": [{"user": "no-such-user", "send": 1}]}, "access[0].send:"),
            ({"access": [{"user": 1 << 32}]}, "too large"),
            ({"access": [{"user": -1}]}, "access[0].user:"))

    def test_a_rule_for_an_account_that_does_not_exist_is_a_warning_and_is_not_counted(self):
        self.write_config({"access": [{"user": "no-such-user"}, {"user": 1}, {"group": "no-such-group"}]})
        result = self.check()
        self.assertEqual(result.returncode, 0, result)
        self.assertIn(" 1 access rule\n", result.stdout)
        self.assertIn('line 1, column 22: access[0].user: there is no user "no-such-user"', result.stderr)
        self.assertIn('there is no group "no-such-group", so this rule grants nothing', result.stderr)

    def test_a_nul_does_not_cut_text_short(self):
        self.assert_each_refused(({"access": [{"user": "root\0x"}]}, "\\u0000"),
                                 ({"limits\0x": {}}, "\\u0000"), (isolate(restart="never\0x"), "\\u0000"))

    def test_control_characters_do_not_reach_the_terminal(self):
        self.write_config({"\x1b[2J\n": 1})
        self.assertNotRegex(self.check().stderr[:-1], "[\x00-\x1f]")

    def test_what_is_not_json_is_named_with_line_and_column(self):
        self.assert_each_refused(
            ('{\n  // why\n  "limits": {}}', "line 2, column 3", "comments"),
            ('# why\n{}', "line 1, column 1", "comments"),
            ('{}\n/* why */', "line 2, column 1", "comments"),
            ('{\n  "limits": {},\n}', "line 2, column 15", "trailing comma"),
            ('{"limits": {}', "line 1, column 14", "the text ends"),
            ('{"workers": {"max": 04}}', "04 is not a number"),
            ("{}".encode("utf-16"), "UTF-16"),
            ("{}".encode("utf-16-le"), "UTF-16"),
            ("", "is empty"),
            ("\ufeff\r\n", "is empty"))

    def test_deep_nesting_is_refused(self):
        self.assert_each_refused(("[" * 100000, "too deep"),
                                 (isolate(message=json.loads("[" * 31 + "]" * 31)), "30 levels"))

    def test_only_a_regular_file_of_bounded_size_is_read(self):
        self.assert_refused(None, "not_found", "isoport.json")
        path = self.write_config("")
        os.truncate(path, 1 << 40)
        self.assert_refused(None, "too_large", "4 MiB")
        path.unlink()
        os.mkfifo(path)
        self.assert_refused(None, "not a regular file")
        path.unlink()
        path.mkdir()
        self.assert_refused(None, "is a folder")


class DropIns(ConfigTest):
    def test_only_visible_json_files_are_read(self):
        for name in ("x.json.dpkg-old", "x.json~", ".#x.json", "#x.json#", "README"):
            self.write_config("broken", f"conf.d/{name}")
        self.write_config({"access": [{"user": 1}], "limits": {"ports": 5}}, "conf.d/x.json")
        self.write_config({"access": [{"group": "2"}], "limits": {"events": 5}})
        self.assertIn("2 files, 0 isolates, 2 access rules", self.check().stdout)

    def test_files_are_read_in_byte_order_and_paths_start_at_each(self):
        for name in ("a", "B"):
            self.write_config({"script_path": [name]}, f"conf.d/{name}.json")
        self.start_configured({"script_path": ["main"]})
        etc = self.folder / "etc"
        self.assertIn(f"{etc}/main or {etc}/conf.d/B or {etc}/conf.d/a", self.run_lua('require "x"').stderr)

    def test_what_two_files_give_is_refused_with_both_places(self):
        for first, second, what in (
                (isolate(), isolate(), 'isolate "a"'),
                (isolate(), {"isolates": {"b": {"script": "b", "provides": ["a"]}}}, 'provided name "a"'),
                ({"limits": {"ports": 1}}, {"limits": {"ports": 1}}, 'setting "ports"'),
                ({"socket": "s"}, {"socket": "t"}, 'setting "socket"')):
            self.write_config(second, "conf.d/x.json")
            self.assert_refused(first, what, "conf.d/x.json, line 1, column", "isoport.json, line 1, column")
