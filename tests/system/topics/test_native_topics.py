"""Publishing, patterns and retained values, as a module sees them."""

import time

import wire
from native_case import ProbeTest, packed

OPTIONAL, PUBLISH, RETAIN = 1, 2, 4
DEFAULT = -2


class Topics(ProbeTest):
    limits = {"mailbox_size": "64KiB", "message_size": "32KiB"}

    def setUp(self):
        super().setUp()
        self.handle = self.start_probe()

    def post_with(self, flags, name, message):
        self.do("post_with", name, packed(message), flags, DEFAULT, 0)

    def retain_many(self, count, size=0):
        values = {f"v.{number:05}": [number, "x" * size] for number in range(count)}
        for id in [self.boss.start_post(name, value, retain=True) for name, value in values.items()]:
            self.boss.value(id)
        return values

    def test_a_module_publishes_and_retains(self):
        self.post_with(PUBLISH, "t.nobody", 0)
        before = int(time.time() * 1000)
        self.post_with(RETAIN, "t.a", 1)
        self.post_with(PUBLISH | RETAIN, "t.b", 2)
        port = self.do("open")
        self.do("subscribe", "t.*", port)
        event = self.expect("message", name="t.a", data=1, retained=True, port=port)
        self.assertTrue(before <= event["published_ms"] <= time.time() * 1000, event)
        self.expect("message", name="t.b", data=2, retained=True)
        for flags in (OPTIONAL, PUBLISH, RETAIN):
            self.post_with(flags, "t.c", flags)
            self.expect("message", name="t.c", data=flags, retained=False, published_ms=0)
        with self.refused("failed", "not_found: ", "only `publish` reaches patterns"):
            self.do("post", "t.c", None)
        self.do("unregister", "t.*")
        self.post_with(PUBLISH, "t.c", 0)
        self.expect_nothing()

    def test_mistakes_are_invalid(self):
        for flags, to, message, words in [(PUBLISH, "boss", 1, "not a topic"),
                                          (PUBLISH, self.port, 1, "goes to a name"),
                                          (RETAIN, "t", wire.port_value(self.port), "port"),
                                          (8, "t", 1, "flags 0x8")]:
            with self.refused("failed", "invalid: ", words):
                self.post_with(flags, to, message)
        for operation in ("retained", "clear_retained"):
            for pattern in (None, "", "x" * 256):
                with self.refused("failed", "invalid: "):
                    self.do(operation, pattern)

    def test_values_are_read_one_by_one_and_cleared(self):
        self.expect("value", ticket=self.do("retained", "*"), name="", count=0, status="ok")
        values = self.retain_many(2500)
        ticket = self.do("retained", "v.*99")
        wanted = [name for name in values if name.endswith("99")]
        for count, name in enumerate(wanted, 1):
            event = self.expect("value", ticket=ticket, name=name, data=values[name], retained=True,
                                count=count)
            self.assertGreater(event["published_ms"], 0)
        self.expect("value", ticket=ticket, name="", data=None, retained=False, count=25, status="ok")
        self.do("first_retained", "*")
        self.expect("first", name="v.00000")
        self.expect_nothing()
        self.expect("cleared", ticket=self.do("clear_retained", "v.0*"), count=2500, status="ok")
        self.assertEqual(self.boss.request("retained", name="*")["rows"], [])
        self.expect_nothing()

    def test_a_stop_waits_for_a_read_that_a_message_has_begun(self):
        values = self.retain_many(500)
        self.watch_end(self.handle)
        self.do("retained", "*")
        self.control(self.boss, "stop", self.handle)
        self.assertEqual([self.expect("value")["name"] for _ in range(501)], [*values, ""])
        self.expect_end("stopped")

    def test_a_snapshot_far_larger_than_the_mailbox_comes_whole_and_then_the_posts(self):
        values = self.retain_many(1000, size=1000)
        last = max(values)
        publishes = [["post_with", last, packed(number), RETAIN, DEFAULT, 0] for number in range(20)]
        self.do("all", ["subscribe", "v.*", self.do("open")], *publishes)
        events = [self.expect("message", missed=0) for _ in range(len(values) + 20)]
        snapshot = {event["name"]: event["data"] for event in events[:-20] if event["retained"]}
        self.assertEqual(snapshot, values)
        self.assertEqual([(event["data"], event["retained"]) for event in events[-20:]],
                         [(number, False) for number in range(20)])
        self.expect_nothing()

    def test_a_module_gets_a_scripts_large_bytes_as_plain_msgpack(self):
        self.lua_lines("""
            local iso = require "isoport"
            iso.publish("blob", {iso.bytes(("ab"):rep(10000))}, {retain = true})
        """)
        self.do("subscribe", "blob", self.do("open"))
        self.expect("message", data=[b"ab" * 10000], retained=True)
        self.do("retained", "blob")
        self.expect("value", data=[b"ab" * 10000], count=1)
        self.expect("value", name="", count=1)
