"""Memory that is freed in bulk goes back to the system."""

import pytest

from harness import SANITIZED
from protocol_case import ECHO, ProtocolTest

pytestmark = pytest.mark.asan

MIB = 1 << 20


class Returning(ProtocolTest):
    def test_all_of_a_fall_that_is_large_enough_to_be_held_back_is_returned(self):
        client, _ = self.holder("filled")
        self.spawn(client, ECHO)
        accounted, resident = self.status()["memory"], self.daemon.resident_bytes()
        self.spawn(client, """
            local iso = require "isoport"
            iso.port()
            for _ = 1, 8 do
              iso.spawn(function()
                kept = {}
                for n = 1, 900 do kept[n] = {("x"):rep(40000), {}, {}, {}} end
                iso.port()
                iso.send("filled", true)
              end)
            end
        """, name="large")
        self.assertEqual([client.receive().message for _ in range(8)], [True] * 8)
        self.assertGreater(self.daemon.resident_bytes(), resident + 256 * MIB)
        self.cli_output("kill", "large", "--descendants")
        self.wait_until(lambda: client.call("echo", True) and self.status()["memory"] < accounted + MIB,
                        "the memory to be refunded")
        if not SANITIZED:
            self.wait_until(lambda: self.daemon.resident_bytes() < resident + 8 * MIB, "resident memory")
