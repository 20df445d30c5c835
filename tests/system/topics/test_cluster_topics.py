"""Patterns that span nodes, and what plain NATS clients see of them."""

import pytest

from access_case import ALICE, Guest, needs_root, rule
from cluster_case import frozen
from cluster_topic_case import ClusterTopicTest
from nats_server import Client


class Patterns(ClusterTopicTest):
    @pytest.mark.asan
    def test_each_publish_crosses_once_to_each_node_and_keeps_its_order(self):
        a, b, c = self.start_three()
        subscribers = [self.subscribe(a, "site.*"), self.subscribe(b, "site.*", "*.door", "site.0.door"),
                       self.subscribe(b, "site.*"), self.subscribe(c, "site.*")]
        for node, members in (a, 3), (b, 4), (c, 3):
            node.wait_for_topic("site.*", members)
        self.wait_for_interest(of=b, on=a)
        posts = [(f"site.{number % 7}.{('door', 'lamp')[number % 2]}", number) for number in range(300)]
        for node, pairs in (a, posts), (b, [("site.b", 1)]), (c, [("site.c", 2)]), (a, [("site.end", 3)]):
            self.publish(node, *pairs)
            for subscriber in subscribers:
                self.assert_gets(subscriber, *pairs)
        self.assertEqual([[node.sees(other)["sent"] for other in others]
                          for node, others in ((a, "bc"), (b, "ac"), (c, "ab"))],
                         [[301, 301], [1, 1], [1, 1]])
        for subscriber in subscribers:
            subscriber.close()
        for node in a, b, c:
            self.wait_until(lambda: not node.observer.rows("names"), "every subscription to end")

    def test_both_nodes_must_export_the_name_and_a_reload_applies_at_once(self):
        a, b = self.join(self.start_node("a", export=["both.*", "a.*"]),
                         self.start_node("b", export=["both.*", "b.*"]))
        subscriber = self.subscribe(b, "private.*", "a.*", "*")
        a.wait_for_topic("*", 1)
        self.assertEqual([row["name"] for row in a.observer.rows("names")], ["*"])
        names = ["private.x", "a.x", "b.x", "both.x"]
        self.publish(a, *((name, 1) for name in names))
        self.assert_gets(subscriber, ("both.x", 1))
        self.assertEqual(a.sees("b")["sent"], 2)

        a.reload(export=["a.*", "b.*"])
        self.publish(a, *((name, 2) for name in reversed(names)), ("b.end", 2))
        self.assert_gets(subscriber, ("b.x", 2), ("b.end", 2))
        b.reload(export=["a.*"])
        self.publish(a, ("b.x", 3), ("a.x", 3))
        self.assert_gets(subscriber, ("a.x", 3))
        a.reload(export=[])
        self.assertEqual(a.observer.rows("names"), [])

    def test_a_plain_post_to_an_absent_name_still_fails(self):
        a, b = self.start_two(export=["site.*", "news"])
        subscriber = self.subscribe(b, "*.door")
        a.wait_for_topic("*.door", 1)
        for name, is_heard in ("site.door", True), ("site.lamp", False), ("news", False), ("own.door", False):
            with self.refused("not_found") as error:
                a.observer.post(name, 1)
            self.assertEqual("publish" in error["message"], is_heard, error)
        b.serving("site.door", kind="pool")  # What holds the name there does not keep it from patterns.
        a.observer.post("site.door", 2, optional=True)
        self.assert_gets(subscriber, ("site.door", 2))

    @needs_root
    def test_a_narrow_right_covers_other_nodes_publishes_and_values(self):
        self.folder.chmod(0o755)
        a, b = self.join(self.start_node("a"),
                         self.start_node("b", access=[rule(ALICE, subscribe=["open.*"])]))
        self.retain(a, ("closed.x", 1), ("open.x", 2), ("secret.x", 3))
        guest = Guest(ALICE, b.path)
        self.addCleanup(guest.close)
        self.assert_gets(self.subscribe(b, "*", client=guest), ("open.x", 2), retained=True)
        self.retain(a, ("secret.x", 4), ("open.x", 5))
        self.assert_gets(guest, ("open.x", 5))


class Misses(ClusterTopicTest):
    def test_each_subscriber_is_told_just_what_it_missed_even_at_the_end_of_a_burst(self):
        a, b = self.join(self.start_node("a", limits={"mailbox_size": "64KiB"}), self.start_node("b"))
        expected = {"*": 180, "site.*": 120, "*.door": 120, "site.door": 60}
        subscribers = {pattern: self.subscribe(b, pattern) for pattern in expected}
        idle = self.subscribe(b, "site.idle.*")
        self.wait_for_interest(of=b, on=a)
        names = ["site.door", "site.lamp", "barn.door"]
        with frozen(b.daemon):
            for number in range(180):
                self.publish(a, (names[number % 3], bytes(30_000)))
        for pattern, subscriber in subscribers.items():
            received = missed = 0
            while received + missed < expected[pattern]:
                delivery = subscriber.receive()
                received += delivery.message is not None
                missed += delivery.info.get("missed", 0)
            self.assertEqual(received + missed, expected[pattern], pattern)
            self.assertGreater(missed, 0, pattern)
        self.publish(a, ("site.idle.door", 1), ("site.door", 2))
        self.assert_gets(idle, ("site.idle.door", 1))
        self.assert_gets(subscribers["*"], ("site.idle.door", 1), ("site.door", 2))
        self.assert_gets(subscribers["site.door"], ("site.door", 2))

    def test_what_is_too_large_for_the_other_node_is_missed_there(self):
        a, b = self.join(self.start_node("a"), self.start_node("b", limits={"message_size": "4KiB"}))
        self.retain(a, ("site.large", bytes(5000)))
        subscriber = self.subscribe(b, "site.*")
        self.assertEqual(subscriber.receive().info, {"name": "site.*", "missed": 1})
        self.retain(a, ("site.large", bytes(5000)))
        self.assertEqual(subscriber.receive().info, {"name": "site.*", "missed": 1})
        a.wait_to_see("b", lost=1)
        self.assertEqual(a.observer.request("status")["refused"], 0)  # It has not tried to bounce.


class PlainClients(ClusterTopicTest):
    def test_they_hear_each_publish_of_an_exported_name_once_and_reach_patterns(self):
        a, b = self.start_two(export=["site.*", "site.door", "news"], topics=["site.door"])
        subscribers = [self.subscribe(node, "site.d*") for node in (a, b)]
        a.wait_for_topic("site.d*", 2)
        plain = Client(self.nats)
        plain.subscribe("isoport.topic.json.>")
        self.publish(a, ("private", 0), ("newsletter", 0), ("news", 1), ("site.lamp", 2), ("site.door", 3))
        plain.publish("isoport.name.a.json.site.door", b"4")
        for subscriber in subscribers:
            self.assert_gets(subscriber, ("site.door", 3), ("site.door", 4))

        def assert_hears(*pairs):
            self.assertEqual([plain.receive()[::2] for _ in pairs],
                             [(f"isoport.topic.json.{name}", b"%d" % value) for name, value in pairs])

        assert_hears(("news", 1), ("site.lamp", 2), ("site.door", 3), ("site.door", 4))
        b.reload(export=["site.door", "private"])
        self.publish(b, ("news", 5), ("site.lamp", 5), ("private", 6))
        assert_hears(("private", 6))
