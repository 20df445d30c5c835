"""The base class for tests of the commands trace, events, graph and metrics."""

import json
import signal
from typing import Any

import wire
from harness import Process
from protocol_case import ProtocolTest
from supervision_case import SupervisionTest

# Printed without escaping, this text would close a quote, start an escape and an entity, recolour a terminal,
# end the line and reverse the text that follows.
HOSTILE = 'a"];\\N&lt;\x1b[31m\n\u202e\\'


class TraceTest(SupervisionTest):
    # These are copied, not inherited, since ProtocolTest and SupervisionTest define `control` differently.
    holder, throttled, fill = ProtocolTest.holder, ProtocolTest.throttled, ProtocolTest.fill
    drain, disconnect = ProtocolTest.drain, ProtocolTest.disconnect

    def start_following(self, *arguments: Any) -> Process:
        """Starts `isoport trace` or `isoport graph`, and waits until the command is tracing."""
        process = self.start_cli(*arguments)
        process.wait_for_output("until Ctrl-C")
        return process

    def interrupt(self, process: Process) -> Process:
        self.assertEqual(process.stop(signal.SIGINT), 0, process)
        return process

    def traced(self, process: Process) -> list[dict]:
        """Interrupts `isoport trace --json`, and returns the events that it printed."""
        return [json.loads(line) for line in self.interrupt(process).lines]

    def flood(self, sender: wire.Client, to: Any, count: int, message: Any = None) -> None:
        for _ in range(count // 500):
            sender.write(wire.frame(wire.POST, 0, to, None, message) * 500)
            sender.request("sync")

    def assert_inert(self, text: str) -> None:
        """Asserts that the text has no control character but newline, and no right-to-left override."""
        self.assertNotRegex(text, "[\x00-\x09\x0b-\x1f\u202e]")


def only(events: list[dict], kind: str) -> list[dict]:
    return [event for event in events if event["event"] == kind]
