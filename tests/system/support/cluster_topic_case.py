"""Support for tests of topics that span nodes."""

from typing import Any, Optional

import wire
from cluster_case import ClusterTest, Node


class ClusterTopicTest(ClusterTest):
    def subscribe(self, node: Node, *patterns: str, client: Optional[wire.Client] = None) -> wire.Client:
        """Subscribes one port of a client, which is new unless it is given."""
        client = client or node.connect()
        if not hasattr(client, "port"):
            client.port = client.open()
        for pattern in patterns:
            client.request("register", name=pattern, port=client.port, kind="topic", report_misses=True)
        return client

    def publish(self, node: Node, *pairs: tuple[str, Any], **options: Any) -> None:
        client = node.observer
        for start in range(0, len(pairs), 200):
            for post in [client.start_post(name, value, publish=True, **options)
                         for name, value in pairs[start:start + 200]]:
                client.value(post)

    def retain(self, node: Node, *pairs: tuple[str, Any]) -> None:
        self.publish(node, *pairs, retain=True)

    def assert_gets(self, client: wire.Client, *pairs: tuple[str, Any], retained: bool = False) -> None:
        """Asserts that the next deliveries have these names and values, and that none tells of a miss."""
        deliveries = [client.receive() for _ in pairs]
        self.assertEqual([(each.info["name"], each.message, each.info.get("retained", False),
                           each.info.get("missed", 0)) for each in deliveries],
                         [(*pair, retained, 0) for pair in pairs])

    def wait_for_interest(self, of: Node, on: Node) -> None:
        """Waits until one node has acted on all that the other has subscribed to or captures so far."""
        marker = self.subscribe(of, "*.marker")
        on.wait_for_topic("*.marker", 1)
        marker.close()
        on.wait_for_topic("*.marker", 0)
