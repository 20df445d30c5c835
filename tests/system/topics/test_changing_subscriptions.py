"""A port changes its subscriptions while it is behind. The chaos run has found each of these cases."""

import wire
from topic_case import TopicTest


class Changes(TopicTest):
    def setUp(self) -> None:
        super().setUp()
        self.start_daemon(mailbox_size="64KiB")
        self.sender, self.client = self.connect(), self.connect()

    def add(self, pattern: str) -> None:
        self.client.request("register", name=pattern, port=self.port, kind="topic")

    def remove(self, pattern: str) -> None:
        self.client.request("unregister", name=pattern, port=self.port)

    def test_what_was_held_comes_before_the_snapshot_of_a_later_subscription(self) -> None:
        self.retain_all(self.sender, [*((f"a.{number}", bytes(1000)) for number in range(100)), ("b", 0)])
        self.client.request("throttle", on=True)
        self.port = self.subscribe(self.client, "a.*", "b*")
        self.retain_all(self.sender, [("b", 1), ("b", 2)])
        self.remove("b*")
        self.add("b")
        self.retain_all(self.sender, [("b", 3)])
        self.client.request("throttle", on=False)
        self.assertEqual(self.take(self.client, 105)[100:],
                         [("b", 0, "retained"), ("b", 1), ("b", 2), ("b", 2, "retained"), ("b", 3)])

    def overflow(self, *patterns: str) -> int:
        """Returns how many posts to "a.x" the port has missed, once it has taken the others."""
        self.client.request("throttle", on=True)
        self.port = self.subscribe(self.client, *patterns)
        for _ in range(20):
            self.sender.post("a.x", bytes(10000), publish=True)
        missed = 20 - len(self.drain(self.client))
        self.assertGreater(missed, 0)
        return missed

    def publish_and_receive(self, name: str = "a.x") -> wire.Delivery:
        self.sender.post(name, None, publish=True)
        return self.client.receive()

    def test_misses_are_told_when_their_subscription_has_ended_and_another_has_the_name(self) -> None:
        missed = self.overflow("a.x", "a.*")
        self.remove("a.x")
        self.assertEqual(self.publish_and_receive().info, {"name": "a.x", "missed": missed})
        self.assertEqual(self.publish_and_receive().info, {"name": "a.x"})

    def test_misses_are_told_when_a_new_subscription_takes_over_the_name(self) -> None:
        missed = self.overflow("a.*")
        self.add("a.x")
        self.assertEqual(self.publish_and_receive().info, {"name": "a.x", "missed": missed})

    def test_a_port_without_patterns_keeps_a_count_for_each_topic(self) -> None:
        missed = self.overflow("a.x", "b")
        self.remove("b")
        self.add("c")
        self.assertEqual(self.publish_and_receive("c").info, {"name": "c"})
        self.assertEqual(self.publish_and_receive().info, {"name": "a.x", "missed": missed})
