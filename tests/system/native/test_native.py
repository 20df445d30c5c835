"""What a module can do: ports, names, calls, timers, memory, errors and control."""

import json
import os
import signal

import msgpack
import pytest

import wire
from native_case import ProbeTest, as_list, as_map, packed
from protocol_case import ECHO, KIB, NEVER, now_ms

pytestmark = pytest.mark.asan

DEFAULT = -2
PAUSED, ERRORS_NOT_FATAL, LINKED = 1, 2, 4
BEFORE_NEXT_EVENT, IMMEDIATE = 0, 1
ERRORS_ARE_FATAL = 2
HOUR_MS = 3_600_000


class Messages(ProbeTest):
    limits = {"call_timeout": NEVER, "message_size": "256KiB"}

    def setUp(self):
        super().setUp()
        self.handle = self.start_probe()

    def test_a_handler_sees_the_message_its_port_its_name_and_its_sender(self):
        port = self.do("open", "inbox")
        self.do("register", "door", port)
        self.assertEqual(self.rows("ports", id=port)[0]["label"], "inbox")
        self.boss.post("door", {"a": [1, 2.5]})
        self.expect("message", data={"a": [1, 2.5]}, port=port, name="door", call=0, status="ok",
                    sender=self.boss.hello["id"], uid=os.getuid(), pid=os.getpid())
        self.assertIsNone(self.boss.call(port, 7))
        self.assertNotEqual(self.expect("message", data=7, name="")["call"], 0)

    def test_a_label_is_bounded(self):
        with self.refused("failed", "label holds 255 bytes at most"):
            self.do("open", "x" * 256)

    def test_names_are_registered_looked_up_and_given_up(self):
        port = self.do("open")
        self.do("register", "door", port)
        self.assertEqual((self.do("lookup", "door"), self.do("lookup", "boss")), (port, self.port))
        with self.refused("failed", "exists: "):
            self.do("register", "boss", port)
        with self.refused("failed", "denied: "):
            self.do("unregister", "boss")
        self.do("unregister", "door")
        with self.refused("failed", "not_found: ", "door"):
            self.do("lookup", "door")

    def test_an_awaited_name_is_always_answered_by_an_event(self):
        self.expect("lookup", ticket=self.do("await_name", "boss", 0), port=self.port, status="ok")
        for wait in (0, 1):
            self.expect("lookup", ticket=self.do("await_name", "late", wait), status="timeout", name="late")
        ticket = self.do("await_name", "late", DEFAULT)
        self.expect_nothing()
        self.expect("lookup", port=self.boss.open("late"), ticket=ticket, status="ok")

    def test_a_watch_tells_of_a_close_unless_it_is_taken_back(self):
        listener, dropped, kept = self.do("open"), self.boss.open(), self.boss.open()
        self.do("all", ["watch", dropped, listener], ["watch", kept, listener],
                ["unwatch", dropped, listener])
        for port in (dropped, kept):
            self.boss.request("close", port=port)
        self.expect("message", sender=0, data={"closed": wire.port_value(kept), "reason": "closed"})

    def test_a_handler_may_close_its_own_port_and_still_answer(self):
        self.do("open", None, 1)  # ISOM_NO_KEEP_ALIVE
        self.watch_end(self.handle)
        self.assertEqual(self.do("all", ["close", 0], ["reply", 0, packed("bye")]), "bye")
        self.expect_end("exited")

    def test_ports_and_capabilities_are_packed_and_unpacked(self):
        port, capability = wire.port_value, wire.capability_value
        self.assertEqual(self.do("repack", packed(port(2**53 - 1))), [port(2**53 - 1), capability(0)])
        self.assertEqual(self.do("repack", packed(capability(9))), [port(0), capability(9)])
        self.assertEqual(self.do("repack", packed(port(9))[:-1]), [port(0), capability(0)])

    def test_a_post_may_be_optional_or_bounce(self):
        with self.refused("failed", "not_found: "):
            self.do("post", "nobody", None)
        self.do("post_with", "nobody", None, 1, DEFAULT, 0)
        holder, port = self.throttled()
        self.do("post_with", port, packed("lost"), 0, DEFAULT, self.do("open"))
        holder.request("close", port=port)
        self.expect("message", data={"to": wire.port_value(port), "reason": "closed", "delivered": False,
                                     "message": "lost"})

    def test_whatever_a_module_sends_is_validated(self):
        own = as_list(self.handle)
        forged_blob = packed(msgpack.ExtType(96, bytes(8)))
        too_deep = b"\x91" * 31 + b"\x00"
        for value in (b"", b"\xc1", b"\x92\x01", b"\x01\x02", b"\xa1\xff", too_deep, forged_blob):
            for command in (["post", "boss", value], ["call", "boss", value, DEFAULT], ["reply", 0, value],
                            ["reply_error", 0, "text", value], ["spawn", value],
                            ["ping", own, self.port, value],
                            ["add_exit_listener", own, self.port, value]):
                with self.subTest(command), self.refused("failed", "invalid: ", "byte"):
                    self.do(*command)
        self.expect_nothing()

    def test_a_bad_argument_is_refused_with_its_cause(self):
        for command, *words in (
                (["open", None, 4], "invalid: ", "flags 0x4"),
                (["post_with", "boss", None, 8, DEFAULT, 0], "invalid: ", "flags 0x8"),
                (["post_with", "boss", None, 0, -3, 0], "invalid: ", "not -3"),
                (["post_with", "boss", None, 0, DEFAULT, self.port], "denied: "),
                (["spawn", None, None, 8], "invalid: ", "flags 0x8"),
                (["close", self.port], "denied: "),
                (["close", 5], "closed: "),
                (["watch", self.port, self.port], "denied: "),
                (["lookup", None], "invalid: ", "name"),
                (["await_name", "two words", 0], "invalid: ", "name"),
                (["periodic", 0], "invalid: ", "period"),
                (["reply", 9999, None], "invalid: ", "call 9999 is not open")):
            with self.subTest(command), self.refused("failed", *words):
                self.do(*command)

    def test_shared_bytes_from_lua_arrive_as_plain_bins(self):
        self.do("register", "door", self.do("open"))
        self.spawn(self.boss, """
            local iso = require "isoport"
            local bytes = iso.bytes(("x"):rep(100000))
            iso.register("store", iso.port(function() return bytes end))
            iso.send("door", {1, bytes, 2})
        """)
        self.expect("message", data=[1, b"x" * 100000, 2])
        self.do("call", "store", None, DEFAULT)
        self.expect("result", data=b"x" * 100000)

    def test_a_call_ends_in_its_reply_its_error_or_its_timeout(self):
        self.spawn(self.boss, ECHO)
        self.expect("result", ticket=self.do("call", "echo", packed([1]), DEFAULT), data=[1], status="ok",
                    name="echo", error=None)
        ticket = self.do("call", "boss", packed("ask"), DEFAULT)
        self.boss.reply(self.boss.receive(), None, {"message": "no" * 1000, "data": 4})
        self.expect("result", ticket=ticket, status="failed", error="no" * 1000, data=4, delivered=1)
        _, port = self.throttled()
        self.expect("result", ticket=self.do("call", port, None, 1), status="timeout", delivered=0, port=port)

    def test_a_cancelled_call_or_lookup_has_no_event(self):
        call, lookup = self.do("call", "boss", None, DEFAULT), self.do("await_name", "late", wire.FOREVER)
        self.assertEqual([self.do("cancel", ticket) for ticket in (call, lookup, call)], [1, 1, 0])
        self.boss.reply(self.boss.receive(), "late")
        self.boss.open("late")
        self.expect_nothing()

    def test_deferred_calls_are_answered_once_in_any_order(self):
        calls = [self.boss.start_call("probe", ["defer"]) for _ in range(20)]
        tickets = [self.expect("deferred")["call"] for _ in calls]
        self.assertEqual(self.do("cancel", tickets[0]), 0)
        self.assert_pending(self.boss, *calls)
        for call, ticket in reversed(list(zip(calls, tickets))[2:]):
            self.do("reply", ticket, packed(call))
            self.assertEqual(self.boss.value(call), call)
        self.do("reply_error", tickets[0], "sorry", packed([3]))
        with self.refused("failed", "sorry") as error:
            self.boss.value(calls[0])
        self.assertEqual(error["data"], [3])
        with self.refused("failed", "is not open"):
            self.do("reply", tickets[0], None)
        self.control(self.boss, "kill", self.handle)
        self.assertEqual(self.boss.result(calls[1]).code, "closed")

    def test_timers_fire_in_order_and_never_early(self):
        began = now_ms()
        first = self.do("timer", 0) + 1
        self.expect("timer")
        self.boss.post("probe", ["all", ["timer", HOUR_MS], ["timer", 0], ["timer", 30], ["timer", 40]])
        for offset in (1, 2, 3):
            self.expect("timer", ticket=first + offset)
        self.assertGreaterEqual(now_ms() - began, 40)
        self.assertEqual([self.do("cancel", first + offset) for offset in (0, 1)], [1, 0])

    def test_memory_is_accounted_zeroed_and_limited(self):
        self.start_probe("small", memory=100 * KIB)

        def memory():
            return self.rows("isolates", name="small")[0]["memory"]

        baseline = memory()
        self.assertEqual([self.do("resize", size * KIB, to="small") for size in (10, 5, 90)],
                         [0, 5 * KIB, 5 * KIB])
        self.assertIn(memory() - baseline, range(90 * KIB, 91 * KIB))
        for size in (100 * KIB, 2**64 - 1):
            with self.refused("failed", "limit: ", "isolate_memory, 102400 bytes"):
                self.do("resize", size, to="small")
        self.assertEqual(self.do("resize", 90 * KIB, to="small"), 90 * KIB)
        self.do("free", to="small")
        self.assertEqual(memory(), baseline)
        with self.refused("failed", "isolate_memory"):
            self.do("timers_without_end", to="small")

    def test_all_that_an_isolate_held_is_given_back(self):
        baseline = self.status()["memory"]
        handle = self.start_probe("other")
        self.do("resize", 500 * KIB, to="other")
        self.boss.post("other", ["all", ["open"], ["await_name", "never", -1], *[["timer", HOUR_MS]] * 20])
        self.boss.start_call("other", ["defer"])
        self.expect("deferred")
        self.assertGreater(self.status()["memory"], baseline + 500 * KIB)
        self.control(self.boss, "kill", handle)
        self.wait_until(lambda: self.status()["memory"] <= baseline, "the memory to be given back")


class LifeCycle(ProbeTest):
    limits = {"call_timeout": NEVER}

    def run_probe(self, *command):
        return self.run_cli("run", self.module, json.dumps(command))

    def start_child(self, flags=0, memory=0, on_exit=0, on_error=0):
        child = self.do("spawn", packed(["serve", "child"]), "child", flags, memory, on_exit, on_error)
        if not flags & PAUSED:
            self.wait_for_name("child")
        return child

    def test_run_shows_what_a_module_prints_and_ends_when_nothing_is_left(self):
        result = self.run_probe("all", ["print", "h\u00e9\x1b"], ["count_down", 3])
        self.assertEqual((result.returncode, result.lines), (0, ["h\u00e9\\x1b", "2", "1", "0"]), result)

    def test_run_fails_with_the_modules_error(self):
        for command, text in ((["fail", "as asked"], "failed: as asked (in isolate probe.so)"),
                              (["lookup", "nobody"], "failed: not_found: "),
                              (["return", -4], "a handler returned -4 (full)"),
                              (["return", 1], "a handler returned 1 ")):
            result = self.run_probe(*command)
            self.assertEqual(result.returncode, 1, result)
            self.assertIn(text, result.stderr)

    def test_spawn_leaves_it_running_and_its_output_is_logged(self):
        id = int(self.cli_output("spawn", os.path.relpath(self.module, self.folder), '["serve", "probe"]'))
        self.do("print", "hello")
        [row] = self.rows("isolates", id=id)
        self.assertEqual((row["name"], row["runtime"]), ("probe.so", "native"))
        self.daemon.wait_for_output("probe.so: hello")

    def test_spawn_fails_with_the_entrys_error(self):
        with self.refused("failed", "as asked"):
            self.boss.request("spawn", path=str(self.module), message=["fail", "as asked"])

    def test_an_error_at_a_named_port_fails_only_its_message(self):
        self.start_probe(on_error=self.port)
        with self.refused("failed", "in a call"):
            self.do("fail", "in a call")
        for to in ("probe", self.wait_for_name("probe")):
            self.boss.post(to, ["fail", "in a post"], bounce=self.port)
            bounce = self.next_message()
            self.assertEqual((bounce["reason"], bounce["message"]), ("failed", ["fail", "in a post"]))
        self.assertEqual(self.do("all", ["reply", 0, packed(1)], ["fail", "after the answer"]), 1)
        self.expect_nothing()
        self.assertEqual([(event["event"], event["cause"]) for event in self.boss.request("events")],
                         [("failed", "in a call"), *[("dead_letter", "its handler failed: in a post")] * 2,
                          ("failed", "after the answer")])
        self.assertEqual(self.boss.request("inspect", name="probe")["last_error"], "after the answer")

    def test_an_error_at_a_port_without_a_name_goes_to_the_caller_or_else_ends_the_isolate(self):
        self.watch_end(self.start_probe(on_error=self.port))
        port = self.do("open_obedient", 0)
        with self.refused("failed", "in a call"):
            self.do("fail", "in a call", to=port)
        self.boss.post(port, ["fail", "in a post"])
        self.assertEqual(self.next_message(), ["in a post", ""])
        self.expect_end("failed")

    def test_a_post_whose_uncaught_error_ends_the_isolate_is_a_dead_letter(self):
        self.start_probe()
        self.boss.post(self.do("open_obedient", 0), ["fail", "in a post"], bounce=self.port)
        bounce = self.next_message()
        self.assertEqual((bounce["reason"], bounce["message"]), ("failed", ["fail", "in a post"]))
        self.assertEqual((self.rows("isolates"), self.status()["dead_letters"]), ([], 1))

    def test_so_is_a_post_whose_uncaught_error_the_isolate_survives(self):
        self.start_probe(errors_are_fatal=False)
        self.boss.post(self.do("open_obedient", 0), ["fail", "in a post"], bounce=self.port)
        self.assertEqual(self.next_message()["reason"], "failed")
        self.assertEqual((len(self.rows("isolates")), self.status()["dead_letters"]), (1, 1))

    def test_a_port_can_make_its_errors_fatal_for_calls_and_posts(self):
        for send in (self.boss.start_call, self.boss.start_post):
            self.watch_end(self.start_probe(on_error=self.port, errors_are_fatal=False))
            self.do("register", "strict", self.do("open_obedient", ERRORS_ARE_FATAL))
            result = self.boss.result(send("strict", ["fail", "as asked"]))
            self.assertEqual(result.code, "failed" if send == self.boss.start_call else None)
            self.assertEqual(self.next_message(), ["as asked", ""])
            self.expect_end("failed")

    def test_a_fatal_error_of_a_port_waits_for_what_its_handler_set_aside(self):
        self.watch_end(self.start_probe(errors_are_fatal=False))
        strict, (slow, port) = self.do("open_obedient", ERRORS_ARE_FATAL), self.throttled("slow")
        self.fill(self.boss, port, 16 * KIB)
        with self.refused("failed", "as asked"):
            self.do("all", ["post", "slow", packed("last")], ["fail", "as asked"], to=strict)
        self.wait_for_state("waiting", "probe")
        self.assertEqual(self.drain(slow)[-1], "last")
        self.expect_end("failed")

    def test_an_isolate_whose_errors_are_not_fatal_goes_on(self):
        self.start_probe(on_error=self.port, errors_are_fatal=False)
        self.do("all", ["reply", 0, packed(1)], ["reply", 0, packed(2)], to=self.do("open_obedient", 0))
        self.assertIn("is not open", self.next_message()[0])
        self.do("call_or_fail", "boss", None, DEFAULT)
        self.boss.reply(self.boss.receive(), None, {"message": "passed on"})
        self.assertEqual(self.next_message(), ["passed on", ""])
        self.expect_nothing()

    def test_exit_lets_the_handler_finish_and_runs_no_other(self):
        handle = self.start_probe()
        self.watch_end(handle)
        reply = self.do("all", ["exit"], ["reply", 0, packed(1)], ["post", "boss", packed("last")])
        self.assertEqual(reply, 1)
        self.assertEqual(self.next_message(), "last")
        self.expect_end("exited")

    def test_cleanup_runs_however_it_ends(self):
        def fail(_):
            self.boss.post(self.do("open_obedient", 0, to="fail"), ["fail", "as asked"])

        for name, end in (("exit", lambda _: self.do("exit", to="exit")),
                          ("fail", fail),
                          ("kill", lambda handle: self.control(self.boss, "kill", handle)),
                          ("stop", lambda handle: self.control(self.boss, "stop", handle))):
            handle, file = self.start_probe(name), self.write_file(name, "")
            self.do("remove_at_end", str(file), to=name)
            self.assertTrue(file.exists())
            end(handle)
            self.wait_until(lambda: not file.exists(), f"the cleanup after {name}")

    def test_when_the_daemon_stops_a_modules_hook_takes_its_turn_among_those_of_scripts(self):
        script = 'local iso, name = require "isoport", ...; iso.port(print); ' \
                 'iso.on_stop(function() iso.call("boss", name) end)'
        self.spawn(self.boss, script, message="older")
        self.start_probe()
        self.do("on_stop")
        self.spawn(self.boss, script, message="newer")
        self.daemon.send_signal(signal.SIGTERM)
        for expected in "newer", "stop", "older":
            delivery = self.boss.receive()
            self.assertEqual(delivery.message, expected)
            self.boss.reply(delivery, None)
            if expected == "stop":
                self.expect("result")
        self.assertEqual((self.daemon.wait(), self.daemon.log), (0, ""))

    def test_a_stop_finishes_the_backlog_and_its_calls_then_the_hook_and_its_calls(self):
        handle = self.start_probe()
        self.watch_end(handle)
        self.boss.post("probe", ["all", ["on_stop"], ["periodic", HOUR_MS], ["await_name", "never", -1]])
        self.control(self.boss, "pause", handle)
        self.boss.post("probe", ["call", "boss", packed("backlog"), DEFAULT])
        self.control(self.boss, "stop", handle)
        self.control(self.boss, "resume", handle)
        for expected in ("backlog", "stop"):
            delivery = self.boss.receive()
            self.assertEqual(delivery.message, expected)
            self.control(self.boss, "ping", handle, listener=self.port, priority="before_next_event")
            self.assertIsNone(self.next_message())
            self.boss.reply(delivery, expected)
            self.expect("result", data=expected)
        self.expect_end("stopped")

    def test_a_child_has_its_options_and_its_parents_group(self):
        parent = self.start_probe()
        self.assertEqual(self.do("current"), as_list(parent))
        child = self.start_child(ERRORS_NOT_FATAL, 64 * KIB, self.port, self.port)
        self.assertEqual(self.do("current", to="child"), child)
        self.assertEqual([row["group"] for row in self.rows("isolates", name="child")], [parent["id"]])
        self.boss.post(self.do("open_obedient", 0, to="child"), ["resize", 64 * KIB])
        self.assertIn("65536 bytes", self.next_message()[0])
        self.do("exit", to="child")
        self.assertIsNone(self.next_message())

    def test_a_child_outlives_its_parent_unless_it_is_linked(self):
        self.start_probe()
        self.start_child()
        self.watch_end(as_map(self.do("spawn", packed(["serve", "linked"]), None, LINKED)))
        self.do("exit")
        self.expect_end("killed")
        self.assertEqual(self.do("reply", 0, packed("alive"), to="child"), "alive")

    def test_a_module_pauses_resumes_and_pings(self):
        self.start_probe()
        child = self.start_child(PAUSED)
        token = self.do("pause", child)
        self.do("ping", child, self.port, packed("later"), BEFORE_NEXT_EVENT)
        self.do("resume", child, child[2])
        self.do("ping", child, self.port, packed("now"), IMMEDIATE)
        self.assertEqual(self.next_message(), "now")
        self.assertEqual(self.rows("isolates", name="child")[0]["state"], "paused")
        self.do("resume", child, token)
        self.assertEqual(self.next_message(), "later")
        self.wait_for_name("child")
        self.do("pause", child)
        self.do("resume", child, 0)
        self.do("current", to="child")

    def test_a_module_listens_to_stops_and_kills_lua_isolates(self):
        self.start_probe()
        script = """
            local iso = require "isoport"
            iso.register(..., iso.port(function(m) iso.microtask(function() error(m, 0) end) end))
        """
        first, second = (as_list(self.spawn(self.boss, script, message=name)) for name in ("first", "second"))
        unheard = self.boss.open()
        self.do("all", ["set_errors_fatal", first, False], ["add_error_listener", first, self.port],
                ["add_error_listener", first, unheard], ["remove_error_listener", first, unheard],
                ["add_exit_listener", first, self.port, packed("gone")],
                ["add_exit_listener", first, unheard, None], ["remove_exit_listener", first, unheard])
        self.boss.post("first", "oops")
        self.assertEqual(self.next_message()[0], "oops")
        self.do("kill", [*first[:3], 1], IMMEDIATE)
        self.watch_end(as_map(first))
        self.do("stop", first)
        self.assertCountEqual([self.next_message(), self.next_message()],
                              ["gone", {"closed": wire.port_value(first[1]), "reason": "stopped"}])
        self.watch_end(as_map(second))
        self.do("kill", second, IMMEDIATE)
        self.expect_end("killed")
        self.assertEqual(self.drain(self.boss), [])
