"""A live reload and a graceful stop wait for a call that is unanswered, but only while its caller does."""

import pytest

from native_case import MODULES, build_module
from protocol_case import ProtocolTest

pytestmark = [pytest.mark.asan, pytest.mark.transport]

# As tests/modules/hoarder.c.
HOARDER = """
    local iso = require "isoport"
    local port, replies = iso.port(), {}
    iso.timer(3600000, print)
    iso.register("svc", port)
    while true do
      local message, reply = port:receive()
      if message == nil then reply() else replies[#replies + 1] = reply end
    end
"""


class Lua(ProtocolTest):
    def program(self):
        return self.write_lua(HOARDER)

    def setUp(self):
        super().setUp()
        self.path = str(self.program())
        self.handle = self.observer.request("spawn", path=self.path, name="svc")

    def leave_a_call(self, timeout_ms=-1):
        caller = self.connect()
        call = caller.start_call("svc", "keep", timeout_ms=timeout_ms)
        caller.call("svc", None, timeout_ms=-1)
        return caller, call

    def start_reload(self, timeout_ms=-1):
        return self.observer.start_request("reload_isolate", name="svc", timeout_ms=timeout_ms)

    def assert_it_still_waits(self):
        """It looks at the calls that it owes after each ping, so after two it has."""
        port = self.observer.open()
        for _ in range(2):
            self.control(self.observer, "ping", self.handle, listener=port, priority="before_next_event")
            self.observer.receive()
        self.assertTrue(self.rows("isolates", id=self.handle["id"]))

    def test_a_reload_goes_on_when_the_last_caller_leaves(self):
        callers = [self.leave_a_call()[0] for _ in range(3)]
        with self.refused("timeout", "did not finish"):
            self.observer.value(self.start_reload(timeout_ms=20))
        reload = self.start_reload()
        for caller in (callers[2], callers[0], callers[1]):
            self.assert_it_still_waits()
            self.disconnect(caller)
        self.observer.value(reload)

    def test_a_reload_goes_on_when_the_call_times_out(self):
        caller, call = self.leave_a_call(timeout_ms=100)
        self.observer.value(self.start_reload())
        self.assertEqual(caller.result(call).code, "timeout")

    def test_a_stop_goes_on_when_the_last_caller_leaves(self):
        callers = [self.leave_a_call()[0] for _ in range(3)]
        self.control(self.observer, "stop", self.handle)
        for caller in (callers[2], callers[0], callers[1]):
            self.assert_it_still_waits()
            self.disconnect(caller)
        self.wait_for_death(self.handle)

    def test_a_stop_goes_on_when_the_call_times_out(self):
        caller, call = self.leave_a_call(timeout_ms=100)
        self.control(self.observer, "stop", self.handle)
        self.wait_for_death(self.handle)
        self.assertEqual(caller.result(call).code, "timeout")


class Module(Lua):
    def program(self):
        return build_module(self.folder / "hoarder.so", MODULES / "hoarder.c")
