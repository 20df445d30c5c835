"""A Lua subscriber's snapshot is far larger than its mailbox, while it reads, stops, dies or is reloaded."""

import pytest

from protocol_case import ProtocolTest

COUNT = 1000

FILL = f"""
    local iso = require "isoport"
    for n = 1, {COUNT} do iso.publish("v." .. n, {{n, ("x"):rep(1000)}}, {{retain = true}}) end
"""

# Its own publishes come in the middle of the snapshot, and replace values that it has not had yet.
READER = """
    local iso = require "isoport"
    local port, seen, values, posts = iso.port(), {}, 0, 0
    local function take(m)
      assert(iso.missed() == 0)
      if iso.is_retained() then
        assert(posts == 0 and iso.addressed() == "v." .. m[1] and #m[2] == 1000 and not seen[m[1]])
        seen[m[1]], values = true, values + 1
      else
        posts = posts + 1
        assert(m == posts and iso.addressed() == "v." .. 900 + m)
      end
      if posts == 50 then print(values, posts); iso.exit() end
    end
    BEFORE
    iso.subscribe("v.*", port)
    for n = 1, 50 do iso.publish("v." .. 900 + n, n, {retain = true}) end
    AFTER
"""

# It holds its first value until the test answers.
GATED = """
    local iso = require "isoport"
    local count = 0
    iso.on_stop(function() iso.send("gate", count) end)
    iso.subscribe("v.*", iso.port(function()
      count = count + 1
      if count == 1 then iso.call("gate") end
    end, {serial = true}))
"""


class Snapshots(ProtocolTest):
    limits = {"mailbox_size": "64KiB", "message_size": "32KiB"}

    def test_all_of_it_comes_and_then_the_posts(self):
        ways = {"a handler": ("port:listen(take)", ""),
                "a handler that suspends": (
                    "port = iso.port(function(m) iso.sleep(0); take(m) end, {serial = true})", ""),
                "receive": ("", "while true do take(port:receive()) end"),
                "a later listen": ("", "iso.sleep(20); port:listen(take)")}
        for way, (before, after) in ways.items():
            with self.subTest(way):
                self.lua_lines(FILL)
                self.assertEqual(self.lua_lines(READER.replace("BEFORE", before).replace("AFTER", after)),
                                 [f"{COUNT}\t50"])
        self.assertEqual(self.status()["refused"], 0)

    def start_gated(self):
        self.lua_lines(FILL)
        self.gate, _ = self.holder("gate")
        handle = self.spawn(self.gate, GATED)
        return handle, self.gate.receive()

    def assert_is_gone(self, handle):
        self.wait_for_death(handle)
        self.assertEqual([row["name"] for row in self.rows("names")], ["gate"])
        self.assertEqual(self.lua_lines('print(require("isoport").clear_retained("*"))'), [str(COUNT)])

    def test_a_stop_ends_it_after_what_is_in_the_mailbox(self):
        handle, call = self.start_gated()
        self.control(self.gate, "stop", handle)
        self.gate.reply(call, None)
        self.assertIn(self.gate.receive().message, range(1, COUNT // 4))
        self.assert_is_gone(handle)
        self.assertEqual(self.status()["dead_letters"], 0)

    @pytest.mark.asan
    def test_a_kill_makes_dead_letters_of_the_posts_that_were_held(self):
        handle, _ = self.start_gated()
        bounces = self.gate.open()
        for number in range(3):
            self.gate.post("v.999", number, retain=True, bounce=bounces)
        self.control(self.gate, "kill", handle, priority="immediate")
        self.assertEqual([self.gate.receive().message["message"] for _ in range(3)], [0, 1, 2])
        self.assert_is_gone(handle)

    @pytest.mark.asan
    def test_a_reload_gives_the_new_code_the_held_posts_and_one_whole_snapshot(self):
        self.lua_lines(FILL)
        client, _ = self.holder("gate")
        handle = self.spawn(client, 'local iso = require "isoport"; iso.subscribe("v.*", iso.port())')
        self.wait_until(lambda: self.rows("names", name="v.*"), "the subscription")
        for number in range(3):
            client.post("v.999", number, retain=True)
        client.request("reload_isolate", id=handle["id"], source="""
            local iso = require "isoport"
            iso.subscribe("v.*", iso.port(function(m)
              iso.send("gate", {iso.addressed(), m, (iso.is_retained())})
            end))
        """)
        got = [client.receive().message for _ in range(3 + COUNT)]
        self.assertEqual(got[:3], [["v.999", number, False] for number in range(3)])
        self.assertEqual({name: message for name, message, is_retained in got[3:] if is_retained},
                         {**{f"v.{n}": [n, "x" * 1000] for n in range(1, COUNT + 1)}, "v.999": 2})
        client.post("v.1", "live", publish=True)
        self.assertEqual(client.receive().message, ["v.1", "live", False])
        self.assertEqual(self.status()["dead_letters"], 0)
