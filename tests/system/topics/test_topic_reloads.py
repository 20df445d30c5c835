"""A live reload of a subscriber loses, repeats and reorders no post, even if its subscriptions change."""

import pytest

from protocol_case import ProtocolTest


def in_lua(value):
    """A string, or nested lists of strings, as Lua source."""
    return f'"{value}"' if isinstance(value, str) else "{" + ", ".join(map(in_lua, value)) + "}"


def gated(*ports):
    """A script with a port for each list of patterns, which tells "log" of every message. It calls "gate" in
    its reload hook, and as new code between its subscriptions and the name that it must register."""
    return f"""
        local iso = require "isoport"
        local _, is_new = ...
        iso.on_reload(function() iso.call("gate"); return true end)
        for index, patterns in ipairs({in_lua(ports)}) do
          local port = iso.port(function(m) iso.send("log", {{index, m}}) end)
          for _, pattern in ipairs(patterns) do iso.subscribe(pattern, port) end
        end
        if is_new then iso.call("gate") end
        iso.register("svc", iso.port(function() end))
    """


class WaitingPosts(ProtocolTest):
    def setUp(self):
        super().setUp()
        self.gate, _ = self.holder("gate")
        self.log, _ = self.holder("log")

    def reload(self, old, new, names):
        """Publishes each name before the new code subscribes, after that, and after the reload. Returns what
        each new port got, and the number of dead letters."""
        dead_letters = self.status()["dead_letters"]
        handle = self.spawn(self.gate, gated(*old), name="svc")
        self.wait_for_name("svc")
        request = self.gate.start_request("reload_isolate", id=handle["id"], source=gated(*new))
        for round in (1, 2, 3):
            call = self.gate.receive() if round < 3 else self.gate.value(request)
            for name in names:
                self.gate.post(name, f"{name}:{round}", publish=True)
            if round < 3:
                self.gate.reply(call, None)
        self.gate.call("svc", None)
        got = [[] for _ in new]
        for index, message in self.drain(self.log):
            got[index - 1].append(message)
        self.control(self.gate, "kill", self.gate.request("isolate", name="svc"))
        self.wait_until(lambda: not self.rows("isolates"), "the isolate to end")
        return got, self.status()["dead_letters"] - dead_letters

    def test_they_reach_the_new_port_that_subscribes_to_their_name(self):
        both = ["a.x:1", "a.y:1", "a.x:2", "a.y:2", "a.x:3", "a.y:3"]
        x, y = both[::2], both[1::2]
        cases = {
            "the same pattern": ([["a.*"]], [["a.*"]], [both], 0),
            "a wider pattern": ([["a.*"]], [["*"]], [both], 0),
            "a narrower pattern": ([["a.*"]], [["*.x"]], [x], 2),
            "names for a pattern": ([["a.*"]], [["a.x"], ["a.y"]], [x, y], 0),
            "a pattern for names": ([["a.x"], ["a.y"]], [["a.*"]], [both], 0),
            "one of two that overlap": ([["a.*", "*.x"]], [["*.x"]], [x], 2),
            "one more that overlaps": ([["a.*"]], [["a.*", "*.x", "a.y"]], [both], 0),
            "two ports, swapped": ([["a.*"], ["*.x"]], [["*.x"], ["a.*"]], [x, both], 0),
            "two ports on one name": ([["a.x"], ["a.x"]], [["a.x"], ["a.x"]], [x, x], 0),
            "two ports, both changed": ([["a.*"], ["a*"]], [["*.*"], ["*"]], [both, both], 0),
            "one port for two": ([["a.*"], ["*.x"]], [["a.*", "*.x"]], [both], 2),
            "one port for two, with a new pattern": ([["a.*"], ["*.x"]], [["*"]], [both], 2),
        }
        for case, (old, new, wanted, dead_letters) in cases.items():
            with self.subTest(case):
                self.assertEqual(self.reload(old, new, ["a.x", "a.y"]), (wanted, dead_letters))

    def test_the_old_code_gets_them_if_the_reload_fails(self):
        handle = self.spawn(self.gate, gated(["a.*"]))
        self.wait_for_name("svc")
        request = self.gate.start_request("reload_isolate", id=handle["id"], source=gated(["*"], ["a.*"]))
        self.gate.reply(self.gate.receive(), None)
        call = self.gate.receive()
        self.gate.post("a.x", "kept", publish=True)
        self.gate.reply(call, None, {"message": "no"})
        self.assertEqual(self.gate.result(request).code, "failed")
        self.gate.call("svc", None)
        self.assertEqual(self.drain(self.log), [[1, "kept"]])
        self.wait_until(lambda: not self.rows("names", name="*"), "the new code's pattern to go")
        self.assertEqual(self.status()["dead_letters"], 0)


def counter(*patterns):
    """A script that checks that its posts count up, and that it gets each retained value once."""
    return f"""
        local iso = require "isoport"
        local _, last = ...
        last = last or 0
        iso.on_reload(function() return last end)
        local retained = {{}}
        local port = iso.port(function(n)
          if iso.is_retained() then
            assert(not retained[iso.addressed()] and n <= last, "a wrong retained value")
            retained[iso.addressed()] = n
          else
            assert(n == last + 1, "after " .. last .. " came " .. n)
            last = n
          end
        end, {{errors_are_fatal = true}})
        for _, pattern in ipairs({in_lua(patterns)}) do iso.subscribe(pattern, port) end
        iso.register("svc", iso.port(function() return {{last = last, retained = retained}} end))
    """


PUBLISHER = """
    local iso = require "isoport"
    local n, is_done = 0, false
    iso.register("publisher", iso.port(function() is_done = true; return n end))
    while not is_done do
      n = n + 1
      iso.publish("s." .. n % 3, n, {retain = true})
      if n % 500 == 0 then iso.call("svc") end
    end
"""


class Stream(ProtocolTest):
    workers = 4

    @pytest.mark.tsan
    def test_reloads_under_a_stream_of_publishes(self):
        editions = [["s.*"], ["s.*"], ["s.*", "*.1"], ["*.1", "s*"], ["s.0", "s.1", "s.2"], ["s.0", "*"]]
        client = self.connect()
        self.spawn(client, counter("s.*"), name="svc")
        self.wait_for_name("svc")
        self.spawn(client, PUBLISHER)
        self.wait_until(lambda: client.call("svc", None)["last"] > 3, "the stream to begin")
        for patterns in editions * 8:
            client.request("reload_isolate", name="svc", source=counter(*patterns))
        self.wait_until(lambda: len(client.call("svc", None)["retained"]) == 3, "the last snapshot")
        total = client.call("publisher", None)
        self.wait_until(lambda: client.call("svc", None)["last"] == total, "the last post")
        self.assertEqual((self.status()["dead_letters"], self.status()["refused"]), (0, 0))
