"""Support for tests that publish and subscribe through the protocol."""

from typing import Any, Iterable

import wire
from access_case import AccessTest


class TopicTest(AccessTest):
    def subscribe(self, client: wire.Client, *patterns: str, **params: Any) -> int:
        """Opens a port, and subscribes it to each name or pattern."""
        port = client.open()
        for pattern in patterns:
            client.request("register", name=pattern, port=port, kind="topic", **params)
        return port

    def subscriber(self, *patterns: str, **params: Any) -> wire.Client:
        client = self.connect()
        self.subscribe(client, *patterns, **params)
        return client

    def retain_all(self, client: wire.Client, values: Iterable[tuple[str, Any]]) -> None:
        """Publishes each value with `retain`, without waiting for each."""
        frames = (wire.frame(wire.POST, 0, name, {"retain": True}, value) for name, value in values)
        client.write(b"".join(frames))
        client.request("sync")
        self.assertNotIn(0, client.results)

    def take(self, client: wire.Client, count: int) -> list[tuple]:
        """Receives deliveries, each as its name, its message, and "retained" if it is."""
        deliveries = [client.receive() for _ in range(count)]
        return [(each.info["name"], each.message, *["retained"] * each.info.get("retained", 0))
                for each in deliveries]

    def assert_nothing_more(self, client: wire.Client) -> None:
        self.assertEqual(self.drain(client), [])

    def retained(self, client: wire.Client, pattern: str, **params: Any) -> dict[str, Any]:
        """Reads every page of the method `retained`."""
        values, after = {}, None
        while True:
            page = client.request("retained", name=pattern, after=after, **params)
            for row in page["rows"]:
                self.assertNotIn(row["name"], values)
                values[row["name"]] = wire.decode(row["encoded"])
            if (after := page["next"]) is None:
                return values
