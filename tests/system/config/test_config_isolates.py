"""What the configuration gives its isolates, and which of them a reload restarts."""

import json

from config_case import ConfigTest

# Holds the name in its message, and answers with that message and the number of calls that it has had.
COUNTER = """
    local iso, message, calls = require "isoport", ..., 0
    iso.register(message.name, iso.port(function() calls = calls + 1 return { calls, message } end))
"""


def counter(name, **entry):
    return {"script": "counter.lua", "message": {"name": name}, **entry}


class Entries(ConfigTest):
    def setUp(self):
        super().setUp()
        self.write_config(COUNTER, "counter.lua")

    def count(self, name):
        return self.observer.call(name, None)[0]

    def test_a_message_arrives_as_it_is_written(self):
        self.start_configured(r"""{"isolates": {"a": {"script": "counter.lua", "message":
            {"name": "a", "values": [9007199254740993, 1.0, 0.30000000000000004, "a\u0000b", "é"]}}}}""")
        self.assertEqual(repr(self.observer.call("a", None)[1]["values"]),
                         repr([2**53 + 1, 1.0, 0.1 + 0.2, "a\0b", "é"]))

    def test_a_missing_script_fails_only_its_own_isolate(self):
        self.start_configured({"isolates": {"a": counter("a"), "b": {"script": "b.lua", "restart": "never"}}})
        self.daemon.wait_for_output("etc/b.lua")
        self.assertEqual(self.count("a"), 1)

    def test_a_reload_restarts_only_the_isolates_whose_entries_changed(self):
        self.start_configured({"isolates": {name: counter(name) for name in ("same", "changed", "gone")}})
        self.assertEqual([self.count(name) for name in ("same", "changed", "gone")], [1, 1, 1])
        report = self.reload({"isolates": {
            "new": counter("new"), "changed": counter("changed", memory="8MiB"), "same": counter("same")}})
        self.assertEqual(report, {"added": ["new"], "removed": ["gone"], "restarted": ["changed"]})
        self.assertIn(": added new; removed gone; restarted changed\n", self.daemon.log)
        self.assertEqual([self.count(name) for name in ("same", "changed", "new")], [2, 1, 1])
        self.wait_until(lambda: not self.rows("isolates", name="gone"), "the removed isolate to end")

    def test_the_order_of_keys_white_space_and_spelling_are_no_change(self):
        entry = counter("a", message={"name": "a", "inner": [{"x": 1, "y": 2}], "b": 1}, memory="8MiB")
        self.start_configured({"isolates": {"a": entry}})
        self.assertEqual(self.count("a"), 1)
        entry = {"message": {"b": 1, "inner": [{"y": 2, "x": 1}], "name": "a"}, "memory": 8 << 20,
                 "provides": ["a"], "restart": "on_failure", "script": f"{self.folder}/etc/./counter.lua"}
        self.write_config(json.dumps({"isolates": {"a": entry}}, indent=4), "conf.d/a.json")
        self.assertEqual(self.reload({}), {})
        self.assertEqual(self.count("a"), 2)

    def test_a_change_to_any_part_of_an_entry_is_seen(self):
        entry = {"script": "a.lua", "start": "on_demand"}
        self.write_config("", "b.lua")
        self.start_configured({"isolates": {"a": entry}})
        for change in ({"script": "b.lua"}, {"message": 1}, {"message": 1.0}, {"message": [1, 2]},
                       {"message": [2, 1]}, {"message": {"x": 1, "y": 2}}, {"message": {"x": 2, "y": 1}},
                       {"restart": "never"}, {"instances": 2}, {"provides": ["b"]}, {"memory": "1MiB"},
                       {"grants": {"inspect": True}}, {"grants": {"inspect": True, "files": ["data"]}},
                       {"start": "boot"}):
            entry.update(change)
            self.assertEqual(self.reload({"isolates": {"a": entry}}), {"restarted": ["a"]}, change)

    def test_a_reload_that_fails_leaves_the_isolates_alone(self):
        self.start_configured({"isolates": {"a": counter("a")}})
        self.assertEqual(self.count("a"), 1)
        with self.refused("invalid", "access"):
            self.reload({"isolates": {"b": counter("b")}, "access": {}})
        self.assertEqual((self.count("a"), self.rows("isolates", name="b")), (2, []))

    def test_a_reload_is_refused_for_an_entry_that_could_not_start_and_the_old_isolate_serves_on(self):
        self.start_configured({"isolates": {"a": counter("a")}, "limits": {"message_size": 1000}})
        self.write_config("\nlocal = 1", "broken.lua")
        self.write_config("text", "text.so")
        calls = self.count("a")
        for entry, code, cause in (({"script": "absent.lua"}, "not_found", "etc/absent.lua"),
                                   ({"script": "broken.lua"}, "invalid", "broken.lua:2:"),
                                   ({"module": "text.so"}, "invalid", "not a shared library"),
                                   (counter("a", message="x" * 2000), "too_large", "message_size")):
            for name in ("a", "renamed"):
                with self.refused(code, f"isoport.json: isolates.{name}", cause):
                    self.reload({"isolates": {name: {**entry, "provides": ["a"]}},
                                 "limits": {"message_size": 1001}})
                calls += 1
                self.assertEqual(self.count("a"), calls)
        self.assertEqual(self.status()["limits"]["message_size"], 1000)

    def test_a_reload_does_not_wait_for_a_script_that_takes_minutes_to_compile(self):
        daemon = self.start_configured({})
        self.write_config("local x = ... return x" + " or x" * 1_000_000, "slow.lua")
        isolates = {"a": {"script": "slow.lua", "start": "on_demand"}, "b": counter("b")}
        with self.refused("not_found", "absent.lua"):
            self.reload({"isolates": {**isolates, "c": {"script": "absent.lua"}}})
        self.assertEqual(self.reload({"isolates": isolates}), {"added": ["a", "b"]})
        self.assertEqual(self.count("b"), 1)
        self.wait_until(lambda: "reloaded" in daemon.log, "the log")
        self.assertRegex(daemon.log, r"no time to compile \S*slow\.lua")
        self.assertNotIn("counter.lua", daemon.log)

    def test_the_script_of_an_entry_that_a_reload_leaves_alone_does_not_matter(self):
        isolates = {"a": {"script": "absent.lua", "restart": "never"}}
        self.start_configured({"isolates": isolates})
        self.assertEqual(self.reload({"isolates": {**isolates, "b": counter("b")}}), {"added": ["b"]})

    def test_a_reload_that_needs_a_name_which_a_client_holds_changes_no_setting(self):
        self.start_configured({"limits": {"ports": 9}})
        self.observer.open("b")
        config = {"limits": {"ports": 5}, "isolates": {"a": counter("a"), "b": counter("b")}}
        with self.refused("exists", "isolate b"):
            self.reload(config)
        self.assertEqual((self.status()["limits"]["ports"], self.rows("isolates")), (9, []))
        self.observer.request("unregister", name="b")
        self.assertEqual(self.reload(), {"added": ["a", "b"], "changed": ["limits.ports"]})

    def test_a_new_isolate_starts_under_the_settings_that_came_with_it(self):
        self.start_configured({"limits": {"isolates": 0}})
        self.write_config(COUNTER, "lua/shared.lua")
        self.write_config('require "isoport".spawn_file("shared.lua", ...) require "isoport".port(print)',
                          "main.lua")
        self.reload({"script_path": ["lua"],
                     "isolates": {"a": counter("b", script="main.lua", restart="never")}})
        self.wait_for_name("b")
        self.assertEqual(self.count("b"), 1)
