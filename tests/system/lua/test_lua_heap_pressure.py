"""Messages never take a Lua isolate past its memory limit: a burst waits, and an oversized message fails."""

import random

import pytest

import wire
from lua_case import LuaTest
from trace_case import only

pytestmark = pytest.mark.asan

KIB = 1024
LIMIT = 2048 * KIB


def rows(count):
    """A message that takes 16 bytes a row as msgpack, and about 170 as Lua values."""
    return [{"id": 1000 + number, "v": 20, "ok": True} for number in range(count)]


class PressureTest(LuaTest):
    # Each handler calls the test, and so stays suspended until the test answers.
    INGEST = 'iso.register("svc", iso.port(function(m) return iso.call("db", #m, -1) end))'

    def setUp(self):
        super().setUp()
        self.start_daemon(send_timeout="1h")
        self.client, self.db = self.connect("sender"), self.connect("db")
        self.db.open("db")

    def start(self, source):
        self.handle = self.spawn(self.client, source, name="svc", memory=LIMIT)

    def inspect(self):
        return self.observer.request("inspect", name="svc")

    def wait_until_held_back(self):
        return self.wait_until(lambda: (seen := self.inspect())["held_back_by"] and seen["queued"] and seen)

    def answer(self, count):
        """Answers that many calls to "db" as they come, and returns their messages."""
        messages = []
        for _ in range(count):
            messages.append((call := self.db.receive()).message)
            self.db.reply(call, call.message)
        return messages

    def assert_all_finished(self, count):
        self.wait_until(lambda: self.status()["finished"] == count, f"{count} finished posts")
        self.assertEqual((self.status()["dead_letters"], self.inspect()["held_back_by"]), (0, None))


class Bursts(PressureTest):
    def test_a_burst_waits_in_the_mailbox_and_is_handled_in_order(self):
        self.start(self.INGEST)
        lengths = [100 + number % 7 for number in range(600)]
        for length in lengths:
            self.client.post("svc", rows(length))
        found = self.wait_until_held_back()
        self.assertEqual(found["held_back_by"], "isolate_memory")
        self.assertEqual(found["stack_count"] + found["queued"], 600)
        self.assertTrue(LIMIT * 0.7 < found["memory"] < LIMIT * 0.9, found["memory"])
        self.assertIn("held back   by the limit isolate_memory", self.cli_output("inspect", "svc"))
        self.assertIn("(svc) is near its memory limit", self.daemon.log)
        self.assertEqual(self.answer(600), lengths)
        self.assert_all_finished(600)

    def test_handlers_that_each_take_over_a_quarter_of_the_heap_do_not_pass_the_limit(self):
        self.start("""
            iso.register("svc", iso.port(function(m)
              local held = {}
              for index = 1, 700 do held[index] = ("x"):rep(1000) .. index end
              iso.call("db", #held, -1)
            end))
        """)
        for _ in range(30):
            self.client.post("svc", None)
        self.assertEqual(self.wait_until_held_back()["stack_count"], 2)
        self.answer(30)
        self.assert_all_finished(30)

    def test_garbage_holds_nothing_back(self):
        self.start("""
            collectgarbage("stop")
            iso.register("svc", iso.port(function(m)
              for index = 1, 100 do local _ = ("x"):rep(1000) .. index end
              iso.call("db", m, -1)
            end))
        """)
        for number in range(100):
            self.client.post("svc", number)
        self.assertEqual([self.db.receive().message for _ in range(100)], list(range(100)))
        self.assertEqual(self.daemon.log, "")

    def test_handlers_that_only_a_later_message_can_resume_do_not_hold_it_back(self):
        self.start("""
            ballast = {}
            for index = 1, 1600 do ballast[index] = ("x"):rep(1000) .. index end
            local gate = iso.completer()
            iso.register("svc", iso.port(function(m)
              if m then gate:complete(m) end
              return gate.future
            end))
        """)
        self.assertGreater(self.inspect()["memory"], LIMIT * 0.76)
        waiting = self.client.start_call("svc", None)
        self.assertEqual((self.client.call("svc", "go"), self.client.value(waiting)), ("go", "go"))

    def test_messages_of_any_mix_of_sizes_are_each_answered_or_too_large(self):
        self.start('iso.register("svc", iso.port(function(m) iso.sleep(#m % 5); return #m end))')
        chance = random.Random(1)
        lengths = [chance.choice((chance.randrange(300), chance.randrange(14000))) for _ in range(120)]
        calls = [self.client.start_call("svc", rows(length), timeout_ms=-1) for length in lengths]
        for length, call in zip(lengths, calls):
            result = self.client.result(call)
            if result.code:
                self.assertEqual((result.code, length > 8000), ("too_large", True), length)
            else:
                self.assertEqual(result.value, length)

    def test_the_limit_events_is_named_too(self):
        self.daemon.stop()
        self.start_daemon(events=2)
        self.client = self.connect()
        self.start('iso.register("svc", iso.port(function() iso.sleep(1e7) end))')
        for _ in range(3):
            self.client.post("svc", None)
        self.assertEqual(self.wait_until_held_back()["held_back_by"], "events")
        self.kill(self.client, self.handle)


class OversizedMessages(PressureTest):
    SIZE = 'local n = 0; iso.register("svc", iso.port(function(m) n = n + 1; return {#m, n} end))'
    OVERSIZED = {"many tables": rows(30000), "one array past twice the limit": [0] * 600000,
                 "a string": "x" * (LIMIT + 1), "bytes": bytes(LIMIT + 1)}

    def test_a_call_fails_a_post_bounces_and_the_isolate_keeps_its_state(self):
        self.start(self.SIZE)
        bounce = self.client.open()
        for count, (kind, message) in enumerate(self.OVERSIZED.items(), 1):
            with self.subTest(kind):
                with self.refused("too_large", "(svc)", f"isolate_memory, {LIMIT} bytes") as error:
                    self.client.call("svc", message)
                self.assertIs(error["delivered"], False)
                self.client.post("svc", message, bounce=bounce)
                bounced = self.client.receive().message
                self.assertEqual((bounced["reason"], bounced["delivered"]), ("too_large", False))
                self.assertLess(self.inspect()["memory"], 64 * KIB)
                self.assertEqual(self.client.call("svc", rows(5000)), [5000, count])
        self.assertEqual(self.status()["dead_letters"], 4)
        events = only(self.observer.request("events"), "failed")
        self.assertEqual([event["code"] for event in events for _ in range(event["count"])],
                         ["too_large"] * 4)

    def test_no_size_near_the_limit_ends_the_isolate(self):
        self.start(self.SIZE)
        codes = [self.client.result(self.client.start_call("svc", "x" * size)).code
                 for size in range(LIMIT - 64 * KIB, LIMIT, KIB)]
        self.assertEqual(codes, [None] * codes.count(None) + ["too_large"] * codes.count("too_large"))
        self.assertEqual((codes[0], codes[-1]), (None, "too_large"))

    def test_receive_passes_over_it(self):
        self.start("""
            local port = iso.port()
            iso.register("svc", port)
            while true do
              local message, reply = port:receive()
              reply(#message)
            end
        """)
        with self.refused("too_large"):
            self.client.call("svc", rows(30000))
        self.assertEqual(self.client.call("svc", rows(3)), 3)

    def test_an_oversized_reply_raises_in_the_caller(self):
        self.start("""
            iso.register("svc", iso.port(function()
              local _, e = pcall(iso.call, "db")
              return {e.code, e.delivered, e.data == nil}
            end))
        """)
        for value, error, code in ((rows(30000), None, "too_large"),
                                   (None, {"message": "no", "data": rows(30000)}, "failed")):
            call = self.client.start_call("svc", None)
            self.db.reply(self.db.receive(), value, error)
            self.assertEqual(self.client.value(call), [code, True, True])

    def test_an_oversized_result_or_error_of_iso_run_raises_in_the_isolate_that_waits(self):
        self.start("""
            local function rows()
              local all, row = {}, {id = 1}
              for index = 1, 40000 do all[index] = row end
              return all
            end
            local ways = {
              function() return 1, rows() end,
              function() error(rows()) end,
              function() error(("x"):rep(700 << 10), 0) end,
            }
            iso.register("svc", iso.port(function(way)
              local kept = {}
              for index = 1, 1500 do kept[index] = ("x"):rep(1000) .. index end
              local _, e = pcall(iso.run, ways[way])
              return {e.code, e.message:match("^iso.run: %a+ (%a+) of"), #kept}
            end))
        """)
        for way, noun in enumerate(("result", "error", "error"), 1):
            self.assertEqual(self.client.call("svc", way), ["too_large", noun, 1500])

    def test_a_message_that_fits_once_others_have_ended_waits_for_them(self):
        self.start(self.INGEST)
        lengths = [3000, 3000, 8000, 1]
        for length in lengths:
            self.client.post("svc", rows(length))
        self.assertEqual(self.wait_until_held_back()["queued"], 1)
        self.assertEqual(self.answer(4), lengths)
        self.assert_all_finished(4)

    def test_it_waits_no_longer_than_send_timeout_for_handlers_that_make_no_progress(self):
        self.daemon.stop()
        self.start_daemon(send_timeout="50ms")
        self.client, self.db = self.connect(), self.connect()
        self.db.open("db")
        self.start(self.INGEST)
        self.client.post("svc", rows(4000))
        with self.refused("too_large"):
            self.client.call("svc", rows(30000))
        self.assertEqual(self.answer(1), [4000])

    def test_an_idle_handler_does_not_make_an_oversized_message_wait(self):
        self.start(self.INGEST)
        self.client.post("svc", [])
        with self.refused("too_large"):
            self.client.call("svc", rows(30000))
        self.answer(1)

    def test_a_script_that_fills_its_own_heap_with_small_messages_still_ends(self):
        self.start('local kept; iso.register("svc", iso.port(function(m) kept = {m, kept} end))')
        self.client.write(wire.frame(wire.POST, 0, "svc", {"optional": True}, rows(10)) * 2000)
        self.wait_until(lambda: "passed its memory limit" in self.daemon.log)
