"""The order in which stop hooks run when the daemon stops, and the key `after`, which fixes that order."""

import json
import re

import pytest

import wire
from harness import ISOPORTD
from stop_case import SHORT_STOP, StopTest

pytestmark = [pytest.mark.tsan, pytest.mark.asan]

SLOW = """
    local iso, count = require "isoport", 0
    iso.register("slow", iso.port(function() iso.sleep(20); count = count + 1 end, {serial = true}))
    iso.on_stop(function() iso.send("sink", count) end)
"""


def service(name, hook="", start=""):
    """A script that passes its messages on to "sink", and tells "sink" when its hook runs."""
    return f"""
        local iso = require "isoport"
        {start}
        iso.on_stop(function() {hook}; iso.send("sink", "{name}") end)
        iso.register("{name}", iso.port(function(message)
          if message == "die" then iso.current():kill("immediate") end
          if message then iso.send("sink", message) end
        end))
    """


class OrderTest(StopTest):
    def start(self, entries, **limits):
        self.configure(entries, **limits)
        self.sink, _ = self.holder("sink")
        for name, entry in entries.items():
            if "start" not in entry or isinstance(entry, str):
                self.sink.request("start", name=name)  # waits until every instance has started

    def reconfigure(self, entries):
        self.write_config(entries)
        return self.sink.request("reload")

    def stop(self):
        """Returns what "sink" gets during the stop."""
        self.begin_stop()
        messages = self.read_to_the_end(self.sink)
        self.assertEqual(self.daemon.wait(), 0)
        return messages

    def assert_clean_stop(self, *messages):
        self.assertEqual(self.stop(), list(messages))
        self.assertNotIn("stopp", self.daemon.log)


class Hooks(OrderTest):
    def test_a_hook_hands_its_batch_to_an_older_service_through_one_without_a_hook(self):
        self.start({})
        self.spawn(self.sink, """
            local iso, count = require "isoport", 0
            iso.register("writer", iso.port(function() count = count + 1 end))
            iso.on_stop(function() iso.send("sink", count) end)
        """)
        self.spawn(self.sink, """
            local iso, batch = require "isoport", {}
            iso.register("front", iso.port(function(message) batch[#batch + 1] = message end))
            iso.on_stop(function() iso.send("unpacker", batch) end)
        """)
        self.spawn(self.sink, """
            local iso = require "isoport"
            iso.register("unpacker", iso.port(function(batch)
              iso.sleep(20)
              for _, message in ipairs(batch) do iso.send("writer", message) end
            end))
        """)
        self.post_all("front", range(100))
        self.assert_clean_stop(100)

    def test_the_newest_stops_first_and_each_waits_for_the_one_before(self):
        self.start({"a": service("a"), "b": service("b", "iso.sleep(10)")})
        self.spawn(self.sink, service("c", "iso.sleep(30)"))
        self.spawn(self.sink, service("d", "iso.sleep(60)"))
        self.assert_clean_stop("d", "c", "b", "a")

    def test_a_restart_or_a_reload_does_not_change_the_age(self):
        entries = {name: {"script": service(name)} for name in ("killed", "changed", "reloaded", "stopped")}
        self.start(entries)
        for name in "spawned", "last":
            self.sink.request("spawn", path=str(self.write_lua(service(name))), name=name)
        self.sink.request("reload_isolate", name="spawned")
        self.sink.request("stop", name="stopped")
        self.sink.request("start", name="stopped")
        self.sink.request("reload_isolate", name="reloaded")
        entries["changed"]["message"] = 1
        self.reconfigure(entries)
        self.sink.call("changed", None)
        with self.refused("closed"):
            self.sink.call("killed", "die")
        self.sink.call("killed", None)
        self.assertEqual([self.sink.receive().message for _ in range(2)], ["stopped", "changed"])
        self.assert_clean_stop("last", "spawned", "stopped", "reloaded", "changed", "killed")

    def test_the_instances_of_an_entry_stop_together(self):
        self.start({"old": service("old"), "pool": {"instances": 3, "script": service(
            "pool", 'iso.call("sink", "waiting")')}})
        self.begin_stop()
        for call in [self.sink.receive() for _ in range(3)]:
            self.sink.reply(call, None)
        self.assertEqual(self.read_to_the_end(self.sink), ["pool"] * 3 + ["old"])
        self.assert_stops_without_a_word()

    def test_a_hook_can_call_a_process(self):
        self.start({"a": service("a", 'iso.send("sink", iso.call("sink", 1))')})
        self.begin_stop()
        self.sink.reply(self.sink.receive(), 2)
        self.assertEqual(self.read_to_the_end(self.sink), [2, "a"])
        self.assert_stops_without_a_word()

    def test_children_finish_what_their_parents_hook_gave_them(self):
        self.start({"old": service("old"), "parent": """
            local iso = require "isoport"
            for _, name in ipairs {"linked", "unlinked"} do
              iso.spawn(function(own)
                local iso = require "isoport"
                iso.register(own, iso.port(function(ms) iso.sleep(ms); iso.send("old", "child") end))
              end, name, {linked = name == "linked"})
            end
            iso.on_stop(function() iso.send("linked", 20); iso.send("unlinked", 20) end)
            iso.register("parent", iso.port(print))
        """})
        self.wait_for_name("linked")
        self.wait_for_name("unlinked")
        self.assert_clean_stop("child", "child", "old")

    def test_a_service_that_a_hook_starts_on_demand_gets_the_next_turn(self):
        self.start({"old": service("old"), "new": service("new", 'iso.call("lazy", false)'),
                    "lazy": {"start": "on_demand", "script": service("lazy", "iso.sleep(20)")}})
        self.assert_clean_stop("new", "lazy", "old")

    def test_a_hook_that_was_removed_gives_no_turn(self):
        self.start({"a": service("a", 'iso.call("b", "b lives")'), "b": service("b") + "iso.on_stop(nil)"})
        self.assert_clean_stop("b lives", "a")

    def test_a_send_to_a_service_that_has_had_its_turn_is_logged(self):
        self.start({"a": service("a", 'iso.send("b", 1)'), "b": service("b")})
        self.assertEqual(self.stop(), ["b", "a"])
        self.assertEqual(self.totals(), (0, 0, 1, 2, 2, 0))
        self.assertRegex(self.log_lines()[0], r"from isolate \(a\): .* b has stopped, with the daemon")


class Deadlines(OrderTest):
    """These wait for a deadline, after which the rest of the time is ample for what remains."""

    def test_hooks_that_never_end_do_not_keep_the_others_from_running(self):
        self.start({"old": service("old"), "sleeper": service("sleeper", "iso.sleep(3600000)"),
                    "spinner": service("spinner", "while true do end")}, stop_timeout=SHORT_STOP)
        self.assertEqual(self.stop(), ["old"])
        self.assertCountEqual(re.findall(r"stopping: killed isolate \d+ \((\w+)\)", self.daemon.log),
                              ["sleeper", "spinner"])

    def test_a_hook_that_overruns_its_share_is_not_cut_short(self):
        self.start({"old": service("old", 'iso.send("sink", "release")'),
                    "slow": service("slow", 'iso.call("sink", "wait")')}, stop_timeout=SHORT_STOP)
        self.begin_stop()
        call = self.sink.receive()
        self.assertEqual([self.sink.receive().message for _ in range(2)], ["release", "old"])
        self.sink.reply(call, None)
        self.assertEqual(self.read_to_the_end(self.sink), ["slow"])
        self.assert_stops_without_a_word()

    def test_isolates_that_chatter_for_ever_have_their_hooks_run(self):
        def chatterer(name, other):
            return f"""
                local iso = require "isoport"
                iso.register("{name}", iso.port(function() iso.sleep(20) end))
                iso.periodic(1, function() iso.send("{other}", 1) end)
                iso.on_stop(function() iso.send("sink", "{name}") end)
            """

        self.start({"a": chatterer("a", "b"), "b": chatterer("b", "a")}, stop_timeout=SHORT_STOP)
        self.assertCountEqual(self.stop(), ["a", "b"])
        self.assertNotRegex(self.daemon.log, r"\d+ dead letter|killed")

    def test_a_backlog_that_is_too_long_gives_way_to_the_hook(self):
        self.start({"slow": SLOW}, stop_timeout=SHORT_STOP)
        self.post_all("slow", range(1000))
        [handled] = self.stop()
        self.assertEqual(self.totals(), (1000 - handled, 0, 0, 1001, handled + 1, 1000 - handled))

    def test_a_hook_that_is_late_can_still_send_to_an_isolate_without_one(self):
        self.start({"slow": SLOW.replace('"sink"', '"relay"'), "relay": """
            local iso = require "isoport"
            iso.register("relay", iso.port(function(count) iso.send("sink", count) end))
        """}, stop_timeout=SHORT_STOP)
        self.post_all("slow", range(1000))
        [handled] = self.stop()
        self.assertEqual(self.totals(), (1000 - handled, 0, 0, 1002, handled + 2, 1000 - handled))

    def test_sends_that_wait_behind_such_a_backlog_are_refused_and_do_not_take_its_place(self):
        self.start({}, stop_timeout=SHORT_STOP, mailbox_size="16KiB")
        self.spawn(self.sink, SLOW)
        sender = self.connect()
        for number in range(1000):
            sender.send(wire.POST, 0, "slow", None, number)
        self.settle(sender)
        [handled] = self.stop()
        totals = self.totals()
        self.assertEqual(handled + totals.unfinished + totals.refused, 1000)

    def test_thousands_of_hooks_run_in_order(self):
        self.start({"collector": """
            local iso, seen = require "isoport", {}
            iso.register("collector", iso.port(function(number) seen[#seen + 1] = number end))
            iso.on_stop(function() iso.send("sink", seen) end)
        """})
        self.spawn(self.sink, """
            local iso = require "isoport"
            local ready = iso.port()
            for number = 1, 2000 do
              iso.spawn(function(given)
                local iso = require "isoport"
                iso.port(print)
                iso.on_stop(function() iso.send("collector", given.number) end)
                given.ready:send(true)
              end, {number = number, ready = ready})
              ready:receive()
            end
            iso.send("sink", "ready")
        """)
        self.assertEqual(self.sink.receive().message, "ready")
        self.assert_clean_stop(list(range(2000, 0, -1)))


def announcing(name, **entry):
    return {"script": service(name, start='print("started")'), **entry}


class After(OrderTest):
    def started(self):
        return re.findall(r"isoportd: (\w+): started", self.daemon.log)

    def test_it_fixes_the_order_of_starting_and_of_stopping(self):
        slow = service("c", start='for _ = 1, 3000000 do end; print("started")')
        self.start({"a": announcing("a", after=["b"]), "b": announcing("b", after=["c"]),
                    "c": {"script": slow, "instances": 2}})
        self.assertEqual(self.started(), ["c", "c", "b", "a"])
        self.assert_clean_stop("a", "b", "c", "c")

    def test_an_entry_that_starts_on_demand_is_not_started_for_it_but_stops_after_it(self):
        self.start({"user": announcing("user", after=["middle"]),
                    "middle": {"script": "", "start": "on_demand", "after": ["lazy"]},
                    "lazy": announcing("lazy", start="on_demand"), "other": announcing("other")})
        self.assertCountEqual(self.started(), ["user", "other"])
        self.sink.call("lazy", None)
        self.assert_clean_stop("other", "user", "lazy")

    def test_the_descendants_of_an_earlier_entry_stop_after_it_too(self):
        self.start({"store": """
            local iso = require "isoport"
            iso.on_stop(function() iso.send("sink", "store") end)
            iso.register("store", iso.port(function()
              iso.spawn(function()
                local iso = require "isoport"
                iso.on_stop(function() iso.send("sink", "child") end)
                iso.register("child", iso.port(print))
              end)
            end))
        """, "user": announcing("user", after=["store"])})
        self.sink.call("store", None)
        self.wait_for_name("child")
        self.assert_clean_stop("user", "child", "store")

    def test_an_entry_starts_once_the_earlier_one_has_given_up(self):
        self.configure({"user": announcing("user", after=["broken"]),
                        "broken": {"script": 'error("on purpose")', "restart": "never"}})
        self.connect().call("user", None)
        self.assertRegex(self.daemon.log, r"(?s)on purpose.*user: started")

    def start_behind_a_spinner(self):
        entries = {"user": announcing("user", after=["stuck"]), "stuck": "while true do end",
                   "free": announcing("free")}
        self.configure(entries, stop_timeout="100ms")
        self.sink, _ = self.holder("sink")
        self.sink.call("free", None)
        call = self.sink.start_call("user", None)
        self.assert_pending(self.sink, call)
        self.assertEqual((self.started(), self.rows("isolates", name="user")[0]["state"]),
                         (["free"], "starting"))
        return entries, call

    def test_a_reload_that_drops_the_name_ends_the_wait(self):
        entries, call = self.start_behind_a_spinner()
        self.write_config({**entries, "user": announcing("user")}, stop_timeout="100ms")
        self.sink.request("reload")
        self.sink.value(call)

    @pytest.mark.scale
    def test_a_long_wait_is_logged(self):
        self.start_behind_a_spinner()
        self.daemon.wait_for_output("user has not started, because it comes after stuck, which is still")

    def test_a_reload_applies_a_new_order_and_restarts_nothing(self):
        self.start({"a": announcing("a"), "b": announcing("b")})
        report = self.reconfigure({"a": announcing("a", after=["c"]), "b": announcing("b"),
                                   "c": announcing("c")})
        self.assertEqual((report["added"], report["restarted"], report["changed"]),
                         (["c"], [], ["isolates.a.after"]))
        self.sink.call("c", None)
        self.assertCountEqual(self.started(), ["a", "b", "c"])
        self.assert_clean_stop("b", "a", "c")

    def test_a_reload_cannot_remove_an_entry_that_another_names(self):
        self.start({"a": announcing("a", after=["b"]), "b": announcing("b")})
        with self.refused("invalid", 'no isolate is configured under the name "b"'):
            self.reconfigure({"a": announcing("a", after=["b"])})
        self.assert_clean_stop("a", "b")

    def check(self, **afters):
        self.write_file("a.lua", "")
        isolates = {name: {"script": "a.lua", "after": after} for name, after in afters.items()}
        path = self.write_file("isoport.json", json.dumps({"isolates": isolates}))
        return self.run_program(ISOPORTD, "--config", path, "--check")

    def test_unknown_names_and_cycles_are_errors_that_say_where(self):
        ring = {f"n{number}": [f"n{(number + 1) % 9}"] for number in range(9)}
        for afters, words in [
                ({"a": ["typo"]}, 'line 1, column 49: isolates.a.after: no isolate is configured under the '
                                  'name "typo"'),
                ({"a": "b", "b": []}, "isolates.a.after: expected a list"),
                ({"a": [1]}, "isolates.a.after[0]: expected"),
                ({"a": ["a"]}, "a.after: this makes a cycle, so nothing in it could start: a after a;"),
                ({"x": ["a"], "a": ["b"], "b": ["c"], "c": ["a"]}, ": c after a after b after c; remove one"),
                (ring, ": n8 after n0 after n1 after n2 after n3 after n4 after n5 and so on; remove one")]:
            with self.subTest(words):
                result = self.check(**afters)
                self.assertEqual(result.returncode, 1)
                self.assertIn(words, result.stderr)

    def test_it_may_name_an_entry_of_a_later_file_and_reach_one_in_two_ways(self):
        (self.folder / "conf.d").mkdir()
        self.write_file("conf.d/z.json", json.dumps({"isolates": {"z": {"script": "../a.lua"}}}))
        self.assertEqual(self.check(a=["b", "c"], b=["z"], c=["z", "z"]).returncode, 0)


class ReplacedHolder(StopTest):
    def test_its_backlog_does_not_go_back_to_a_name_that_nobody_will_serve(self):
        script = 'local iso = require "isoport" iso.register("svc", iso.port(function() end))'
        self.configure({"svc": script})
        client = self.connect()
        client.call("svc", None)
        handle = client.request("isolate", name="svc")
        client.request("pause", isolate=handle["control_port"], capability=handle["pause_capability"])
        client.post("svc", "job")
        self.write_config({"svc": {"script": script, "message": "changed"}})
        client.request("reload")
        self.begin_stop()
        totals = self.totals()
        self.assertEqual((totals.unfinished, totals.dead_letters), (1, 1))
