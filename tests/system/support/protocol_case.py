"""The base class for tests that speak the protocol directly, through wire.Client."""

import textwrap
import time
from typing import Any, Optional

import msgpack

import harness
import wire

ECHO = """
    local iso = require "isoport"
    iso.register("echo", iso.port(function(message) return message end))
"""

# A timeout that is longer than any test runs, so it cannot be the reason that an operation ended.
NEVER = "1h"
KIB = 1024


def now_ms() -> float:
    return time.monotonic() * 1000


def sized(size: int) -> wire.Raw:
    """Returns a message whose encoding has exactly `size` bytes."""
    return wire.Raw(b"\xc6" + (size - 5).to_bytes(4, "big") + bytes(size - 5))


class ProtocolTest(harness.SystemTest):
    def holder(self, name: Optional[str] = None) -> tuple[wire.Client, int]:
        """Returns a new client and a port that it opened. `name` names both the client and the port."""
        client = self.connect(name)
        return client, client.open(name)

    def throttled(self, name: Optional[str] = None) -> tuple[wire.Client, int]:
        """Returns a new client and its port. The client is throttled, so messages stay in its mailbox."""
        client, port = self.holder(name)
        client.request("throttle", on=True)
        return client, port

    def fill(self, sender: wire.Client, to: Any, size: int = KIB) -> int:
        """Fills a mailbox until even a nil is refused, and returns the number of accepted posts."""
        accepted = 0
        for message in (bytes(size), None):
            while (code := sender.result(sender.start_post(to, message, timeout_ms=0)).code) is None:
                accepted += 1
                self.assertLess(accepted, 5000, "the mailbox has no bound")
            self.assertEqual(code, "full")
        return accepted

    def drain(self, client: wire.Client) -> list:
        """Unthrottles a client, and returns every message that was queued for it. The client finds the end
        of the queue by posting a marker to itself."""
        client.request("throttle", on=False)
        marker = client.open()
        self.wait_until(lambda: not client.result(client.start_post(marker, None, timeout_ms=0)).error,
                        "room in the client's own mailbox")
        messages = []
        while (delivery := client.receive()).port != marker:
            messages.append(delivery.message)
        client.request("close", port=marker)
        return messages

    def settle(self, client: wire.Client) -> None:
        """Returns when the daemon has read all that the client has sent."""
        client.request("status")

    def assert_pending(self, client: wire.Client, *ids: int) -> None:
        """Asserts that the daemon has read the frames with these ids, but has not answered them."""
        self.settle(client)
        self.assertEqual([client.results[id] for id in ids if id in client.results], [])

    def assert_fatal(self, client: wire.Client, code: str, *words: str) -> None:
        """Asserts that the daemon sends the client a fatal error with id 0, and then disconnects it."""
        with self.refused(code, *words) as error:
            client.value(0)
        self.assertIs(error["fatal"], True)
        self.assertRaises(EOFError, client.read_frame)

    def disconnect(self, client: wire.Client) -> None:
        """Closes a connection, and waits until the daemon no longer lists the client."""
        client.close()
        self.wait_until(lambda: not self.rows("clients", id=client.hello["id"]), "the client to go")

    def spawn(self, client: wire.Client, source: str, **params: Any) -> dict:
        text = textwrap.dedent(source).removeprefix("\n")
        return client.request("spawn", path=str(self.folder / "script.lua"), source=text, **params)

    def control(self, client: wire.Client, method: str, handle: dict, **params: Any) -> Any:
        """Sends a control request to an isolate, by default with the capability that `method` needs."""
        if method in ("pause", "resume"):
            params.setdefault("capability", handle["pause_capability"])
        if method in ("kill", "stop", "set_errors_fatal"):
            params.setdefault("capability", handle["terminate_capability"])
        return client.request(method, isolate=handle["control_port"], **params)

    def wait_for_death(self, handle: dict) -> None:
        self.wait_until(lambda: not self.rows("isolates", id=handle["id"]), "the isolate to end")

    def assert_same_value(self, actual: Any, expected: Any) -> None:
        """Compares msgpack values exactly. With ==, 1 equals 1.0 and True, 0.0 equals -0.0, and NaN differs
        from itself."""
        self.assertEqual(spelled(actual), spelled(expected))


def spelled(value: Any) -> str:
    """Returns a canonical text for a msgpack value, for exact comparison. The order of a map is ignored."""
    if isinstance(value, dict):
        return "{" + ", ".join(sorted(f"{spelled(k)}: {spelled(v)}" for k, v in value.items())) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(spelled, value)) + "]"
    if isinstance(value, msgpack.Timestamp):
        return f"timestamp({value.seconds}, {value.nanoseconds})"
    return repr(value)
