"""What an error in a port's handler does: to its message, its isolate, the events, `inspect` and the log."""

import json

import pytest

import wire
from access_case import ALICE, BOB, AccessTest, needs_root, rule
from lua_case import LuaTest
from supervision_case import SupervisionTest
from trace_case import HOSTILE, only

pytestmark = pytest.mark.asan

STOCK = """
    local stock = 3
    port = iso.port(function(count)
      if count > stock then error("too few pears", 0) end
      stock = stock - count
      return stock
    end)
"""


class HandlerTest(LuaTest):
    def setUp(self):
        super().setUp()
        self.client = self.connect("sender")
        self.inbox = self.client.open("inbox")

    def start(self, source, **params):
        return self.spawn(self.client, source, name="svc", **params)

    def next_message(self):
        return self.client.receive().message

    def post_and_expect_bounce(self, to, message):
        self.client.post(to, message, bounce=self.inbox)
        bounce = self.next_message()
        self.assertEqual(bounce, {"to": bounce["to"], "reason": "failed", "message": message})

    def events(self, kind):
        return only(self.observer.request("events"), kind)

    def inspect(self):
        return self.observer.request("inspect", name="svc")


class NamedPorts(HandlerTest):
    def test_a_bad_post_is_a_dead_letter_and_the_service_keeps_its_state(self):
        self.start(STOCK + 'iso.register("stock", port)', on_error=self.inbox)
        self.assertEqual(self.client.call("stock", 1), 2)
        self.post_and_expect_bounce("stock", 5)
        self.assertEqual(self.client.call("stock", 1), 1)
        self.assertEqual([self.status()[key] for key in ("accepted", "finished", "dead_letters")], [1, 0, 1])
        [dead] = self.events("dead_letter")
        self.assertEqual((dead["name"], dead["cause"], wire.decode(dead["message"])),
                         ("stock", "its handler failed: too few pears", 5))
        self.assertEqual(self.daemon.log.splitlines(), [
            f"isoportd: 1 dead letter, unfinished by isolate {dead['receiver']['id']} (svc): "
            "its handler failed: too few pears"])

    def test_any_kind_of_name_counts_and_so_does_a_post_to_the_ports_id(self):
        for kind in ("single", "pool", "topic"):
            with self.subTest(kind):
                self.start(STOCK + f'iso.register("{kind}", port, "{kind}"); iso.send("inbox", port)')
                port = wire.number_of(self.next_message())
                before = self.status()["dead_letters"]
                self.client.post(kind, 5)
                self.post_and_expect_bounce(port, 5)
                self.assertEqual(self.client.call(port, 1), 2)
                self.assertEqual(self.status()["dead_letters"], before + 2)

    def test_the_error_may_come_after_a_suspension_from_a_future_or_in_a_zone(self):
        for index, port in enumerate((
                "iso.port(function(m) iso.sleep(1); check(m) end)",
                "iso.port(check, {serial = true})",
                "iso.port(function(m) return iso.future(function() check(m) end) end)",
                "iso.run_zoned(function() return iso.port(check) end)",
                "iso.run_zoned(function() return iso.port(check) end, {on_error = function(e) error(e) end})",
                "iso.run_zoned(function() return iso.port(function(m) return iso.future(function() "
                "check(m) end) end) end)")):
            with self.subTest(port):
                self.start('local function check(m) assert(m == "good") end '
                           f'iso.register("n{index}", {port})')
                self.post_and_expect_bounce(f"n{index}", "bad")
                self.assertIsNone(self.client.call(f"n{index}", "good"))

    def test_a_zones_on_error_hears_of_the_error_and_the_post_fails_even_so(self):
        self.start("""
            iso.run_zoned(function() iso.register("svc", iso.port(function(m) error(m, 0) end)) end,
                          {on_error = function(e) iso.send("inbox", "heard " .. e) end})
        """)
        self.client.post("svc", "bad", bounce=self.inbox)
        self.assertEqual(self.next_message(), "heard bad")
        self.assertEqual(self.next_message()["reason"], "failed")

    def test_a_handler_that_closes_its_port_first_still_fails_only_the_post(self):
        self.start("""
            iso.register("other", iso.port(function() return "alive" end))
            port = iso.port(function() port:close(); error("late") end)
            iso.register("svc", port)
        """)
        self.post_and_expect_bounce("svc", 1)
        self.assertEqual(self.client.call("other", None), "alive")

    def test_a_notification_that_fails_its_handler_is_an_event(self):
        self.start("""
            local port, other = iso.port(function(m) return m == 1 or error("no number", 0) end), iso.port()
            iso.register("svc", port)
            iso.watch(other, port)
            other:close()
        """)
        self.assertTrue(self.client.call("svc", 1))
        self.assertEqual([event["cause"] for event in self.events("failed")], ["no number"])
        self.assertRegex(self.cli_output("events"), r" failed  isolate \d+ \(svc\): no number\n")


class FatalErrors(HandlerTest):
    FATAL = 'iso.register("svc", iso.port(function(m) error(m, 0) end, {errors_are_fatal = true}))'

    def assert_failed(self, cause):
        self.assertEqual(self.rows("isolates"), [])
        self.assertEqual([(event["reason"], event["cause"]) for event in self.events("ended")],
                         [("failed", cause)])

    def test_the_option_ends_the_isolate_before_the_caller_gets_the_error(self):
        self.start(self.FATAL, errors_are_fatal=False)
        with self.refused("failed", "in a call"):
            self.client.call("svc", "in a call")
        self.assert_failed("in a call")

    def test_the_option_ends_the_isolate_for_a_post_and_tells_the_listeners(self):
        self.start(self.FATAL, on_error=self.inbox)
        self.client.post("svc", "in a post", bounce=self.inbox)
        self.assertEqual(self.next_message()[0], "in a post")
        self.assertEqual(self.next_message()["reason"], "failed")
        self.assert_failed("in a post")
        self.assertEqual(self.status()["dead_letters"], 1)

    def test_run_succeeds_if_the_caller_of_a_child_got_its_fatal_error(self):
        self.check(f"""
            iso.spawn(function() {self.FATAL} end)
            try(iso.call, iso.lookup("svc", true), "as asked") --> failed: as asked
        """)

    def test_a_port_without_a_name_a_timer_and_a_microtask_keep_darts_rule(self):
        for code in ("iso.port(fail):send()", "iso.timer(0, fail)", "iso.microtask(fail)"):
            with self.subTest(code):
                self.start('local function fail() error("uncaught", 0) end '
                           f'iso.register("svc", iso.port(function() {code} end))',
                           on_error=self.inbox, on_exit=self.inbox)
                self.client.post("svc", None)
                self.assertEqual((self.next_message()[0], self.next_message()), ("uncaught", None))

    def test_a_post_whose_uncaught_error_is_survived_is_a_dead_letter_all_the_same(self):
        self.start('iso.send("inbox", iso.port(function() error("uncaught", 0) end))', errors_are_fatal=False)
        self.post_and_expect_bounce(self.next_message(), "job")
        self.assertEqual(self.status()["dead_letters"], 1)


class Reports(HandlerTest):
    def test_a_failed_call_and_a_timeout_are_events_and_repeats_are_counted(self):
        self.start('iso.register("svc", iso.port(function(m) error(m, 0) end)); '
                   'iso.register("mute", iso.port())')
        for _ in range(3):
            with self.refused("failed"):
                self.client.call("svc", "sold out")
            with self.refused("timeout"):
                self.client.call("mute", None, timeout_ms=1)
        self.assertEqual([(each["event"], each["sender"]["name"], each["name"], each["count"], each["cause"])
                          for each in json.loads(self.cli_output("events", "--json"))],
                         [("failed", "sender", "svc", 3, "sold out"),
                          ("timed_out", "sender", "mute", 3, '"mute" did not get to the call within 1 ms')])
        self.assertRegex(self.cli_output("events"),
                         r"failed  client .* -> isolate \d+ \(svc\) at svc, call, 3 times: sold out\n")

    def test_a_call_that_a_process_fails_and_an_uncaught_error_that_is_survived_are_events(self):
        caller = self.connect()
        call = caller.start_call("inbox", None)
        self.client.reply(self.client.receive(), None, {"message": "from a process"})
        self.assertEqual(caller.result(call).code, "failed")
        self.start('iso.port(function() error("survived", 0) end):send()', errors_are_fatal=False)
        self.wait_until(lambda: len(self.events("failed")) == 2)
        self.assertEqual([event["cause"] for event in self.events("failed")], ["from a process", "survived"])

    def test_inspect_has_the_last_error_with_its_traceback(self):
        self.start("""
            local function inner(m) error(m, 0) end
            iso.register("svc", iso.port(function(m)
              inner(m)
            end))
        """)
        self.assertEqual([self.inspect()[key] for key in ("last_error", "last_traceback")], [None, None])
        path = self.folder / "script.lua"
        frames = [f"{path}:1: in function 'inner'", f"{path}:3: in the function at line 2"]
        self.post_and_expect_bounce("svc", HOSTILE)
        self.assertEqual(self.inspect()["last_error"], HOSTILE)
        for output in (self.cli_output("inspect", "svc"), self.cli_output("events"), self.daemon.log):
            self.assertNotIn("\x1b", output)
        with self.refused("failed"):
            self.client.call("svc", "second")
        found = json.loads(self.cli_output("inspect", "svc", "--json"))
        self.assertEqual((found["last_error"], found["last_traceback"].split("\n\t")),
                         ("second", ["stack traceback:", *frames]))
        self.assertIn("  last error  second\n" + "".join(f"{'':16}{frame}\n" for frame in frames),
                      self.cli_output("inspect", "svc"))

    def test_only_an_error_that_lua_itself_raised_is_logged_wherever_it_is_raised_again(self):
        self.start("""
            local function raise(m)
              if m.how == "error" then error(m.tag) end
              if m.how == "assert" then assert(false, m.tag) end
              if m.how == "table" then error({message = m.tag}) end
              if m.how == "api" then iso.call(m.tag) end
              if m.how == "index" then return load("return " .. m.tag .. ".field")() end
              return ("x"):rep(m.tag)
            end
            local via = {
              direct = raise,
              wrap = function(m) return coroutine.wrap(raise)(m) end,
              future = function(m) return iso.future(function() return raise(m) end) end,
              run = function(m) return iso.run(raise, m) end,
            }
            iso.register("svc", iso.port(function(m) return via[m.via](m) end))
        """)
        logged = 0
        for via in ("direct", "wrap", "future", "run"):
            for how in ("error", "assert", "table", "api", "index", "argument"):
                with self.subTest(via=via, how=how):
                    with self.refused("failed"):
                        self.client.call("svc", {"via": via, "how": how, "tag": f"{via}_{how}"})
                    logged += how in ("index", "argument")
                    self.assertEqual(self.daemon.log.count("had an error in a handler: "), logged)
        self.assertIn("(global 'direct_index')", self.daemon.log)
        self.assertIn("script.lua:7: in ", self.daemon.log)

    def test_a_flood_of_bugs_is_logged_at_a_bounded_rate(self):
        self.start('iso.register("svc", iso.port(function(m) return m.field end))')
        for call in [self.client.start_call("svc", None) for _ in range(2000)]:
            self.assertEqual(self.client.result(call).code, "failed")
        self.assertIn(self.daemon.log.count("attempt to index a nil value"), range(10, 200))
        self.assertEqual([event["count"] for event in self.events("failed")], [2000])


class Supervised(SupervisionTest):
    def test_one_bad_record_leaves_the_suspended_handlers_of_the_others_alone(self):
        self.write_lua("""
            local iso = require "isoport"
            local gate, handled = iso.completer(), 0
            iso.register("svc", iso.port(function(m)
              if m == "open" then return gate:complete() elseif m == "count" then return handled end
              assert(m ~= 500, "bad record")
              gate.future:await()
              handled = handled + 1
            end))
        """, "svc.lua")
        client = self.start_service(provides=["svc"])
        bounce = client.open()
        for post in [client.start_post("svc", number, bounce=bounce) for number in range(1, 1001)]:
            client.value(post)
        client.call("svc", "open")
        self.assertEqual((client.call("svc", "count"), client.receive().message["message"]), (999, 500))
        self.assertEqual((self.status()["dead_letters"], self.row()["restarts"]), (1, 0))

    def test_a_reload_hook_that_was_set_in_a_zone_gives_its_snapshot(self):
        self.write_lua("""
            local iso, _, snapshot = require "isoport", ...
            iso.run_zoned(function() iso.on_reload(function() return "kept" end) end, {on_error = print})
            iso.register("svc", iso.port(function() return snapshot end))
        """, "svc.lua")
        client = self.start_service(provides=["svc"])
        self.assertIsNone(client.call("svc", None))
        client.request("reload_isolate", name="svc")
        self.assertEqual(client.call("svc", None), "kept")

    def test_the_traceback_of_a_fatal_error_outlives_the_restart(self):
        path = self.write_lua("""
            local iso = require "isoport"
            iso.register("svc", iso.port(function(m) return m or error("fatal", 0) end,
                                         {errors_are_fatal = true}))
        """, "svc.lua")
        client = self.start_service(provides=["svc"])
        with self.refused("failed", "fatal"):
            client.call("svc", False)
        client.call("svc", True)
        found = client.request("inspect", name="svc")
        self.assertEqual([found[key] for key in ("restarts", "last_error", "last_traceback")],
                         [1, "fatal", f"stack traceback:\n\t{path}:2: in the function at line 2"])


@needs_root
class Folders(AccessTest):
    SOURCE = """local iso = require "isoport"
        iso.register("svc", iso.port(function(m)
          if m == "relay" then iso.call("svc", "raise") elseif m == "require" then require "absent" end
          error("no")
        end))"""

    def setUp(self):
        super().setUp()
        self.start_with(rule(ALICE, send=["svc"], inspect=True), rule(BOB, admin=True))

    def start(self, folder):
        self.observer.request("spawn", path=f"{folder}/svc.lua", source=self.SOURCE)

    def error_for(self, client, message):
        with self.refused("failed") as error:
            client.call("svc", message)
        return error

    def test_only_an_administrator_gets_the_folder(self):
        self.start("/secret place")
        for client, file in ((self.connect_as(ALICE), "svc.lua"), (self.observer, "/secret place/svc.lua"),
                             (self.connect_as(BOB), "/secret place/svc.lua")):
            error = self.error_for(client, "raise")
            self.assertEqual((error["message"], error["data"]), (f"{file}:4: no", f"{file}:4: no"))

    def test_a_long_folder_is_hidden_in_relayed_errors_bounces_events_and_the_last_error(self):
        self.start("/secret" * 20)
        alice = self.connect_as(ALICE)
        relayed = self.error_for(alice, "relay")
        self.assertEqual((relayed["message"], relayed["data"]["message"]),
                         ("failed: svc.lua:4: no", "svc.lua:4: no"))
        alice.post("svc", "raise", bounce=alice.open())
        self.assertNotIn("secret", repr(alice.receive()))
        self.assertEqual([event["cause"] for event in alice.request("events")],
                         ["svc.lua:4: no", "failed: svc.lua:4: no", "its handler failed: svc.lua:4: no"])
        found = alice.request("inspect", name="svc")
        self.assertEqual((found["last_error"], found["last_traceback"]),
                         ("svc.lua:4: no", "stack traceback:\n\tsvc.lua:4: in the function at line 2"))
        self.assertIn("secret/svc.lua:4: no", self.observer.request("events")[-1]["cause"])

    def test_the_folder_is_hidden_outside_a_position_too(self):
        self.start(self.folder)
        self.assertIn(str(self.folder), self.error_for(self.observer, "require")["message"])
        error = self.error_for(self.connect_as(ALICE), "require")
        self.assertIn("there is no absent.lua or absent/init.lua in .", error["message"])
        self.assertNotIn(self.folder.name, repr(error))

    def test_no_report_to_another_user_has_the_folder(self):
        self.write_lua("""
            local iso = require "isoport"
            iso.register("svc", iso.port(function(m) if m then require "absent" end iso.sleep(1e6) end))
            iso.spawn(function() iso.timer(0, function() require "absent" end) end, nil,
                      {errors_are_fatal = false})
        """, "my place/svc.lua")
        self.write_lua('require "absent"', "my place/dies.lua")
        self.write_file("conf.d/isolates.json", json.dumps({"isolates": {
            "svc": {"script": "../my place/svc.lua"},
            "dies": {"script": "../my place/dies.lua", "restart": "never"}}}))
        self.observer.request("reload")
        alice = self.connect_as(ALICE)
        self.wait_for_state("failed", "dies")
        self.error_for(self.observer, True)
        alice.post("svc", True)
        alice.post("svc", False)
        self.wait_until(lambda: alice.request("inspect", name="svc")["timers"], "the handler to sleep")
        self.wait_until(lambda: sum("cause" in event for event in alice.request("events")) == 4, "4 errors")
        missing = "require 'absent': there is no absent.lua or absent/init.lua in ."
        for event in alice.request("events"):
            self.assertTrue(event.get("cause", missing).endswith(missing), event)
        found, dead = (alice.request("inspect", name=name) for name in ("svc", "dies"))
        self.assertEqual((found["path"], found["ports"][0]["opened_at"], found["timers"][0]["at"],
                          found["stacks"][0]["frames"], found["last_error"], dead["last_error"]),
                         ("svc.lua", "svc.lua:2", "svc.lua:2", ["svc.lua:2: in the function at line 2"],
                          *[f"not_found: {missing}"] * 2))
        self.assertNotIn("my place", repr([found, dead, alice.rows("isolates")]))
        with self.refused("not_found", missing):
            self.observer.call("dies", None)
        self.assertEqual(self.observer.request("inspect", name="dies")["path"][-17:], "my place/dies.lua")
        self.control(self.observer, "kill", self.observer.request("isolate", name="svc"))
