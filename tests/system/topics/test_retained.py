"""Retained values, and the snapshot that a new subscription gets."""

import os
import time

import msgpack
import pytest

import wire
from topic_case import TopicTest


def numbered(count, size=0):
    return [(f"n.{number:06}", [number, bytes(size)]) for number in range(count)]


class Values(TopicTest):
    def test_a_new_subscription_gets_the_current_values_and_then_what_is_published(self):
        sender, early = self.connect(), self.subscriber("a.*")
        self.retain_all(sender, [("a.2", "old"), ("a.1", bytes(5000)), ("b.1", 0), ("a.2", None)])
        sender.post("a.1", "passing", publish=True)
        self.assertEqual(self.take(early, 4),
                         [("a.2", "old"), ("a.1", bytes(5000)), ("a.2", None), ("a.1", "passing")])
        late, exact = self.subscriber("a.*"), self.subscriber("a.2")
        sender.post("a.2", "new")
        self.assertEqual(self.take(late, 3),
                         [("a.1", bytes(5000), "retained"), ("a.2", None, "retained"), ("a.2", "new")])
        self.assertEqual(self.take(exact, 2), [("a.2", None, "retained"), ("a.2", "new")])

    def test_a_value_has_the_time_and_the_user_of_its_publish(self):
        sender, before = self.connect(), int(time.time() * 1000)
        sender.post("a", 1, retain=True)
        after = time.time() * 1000
        delivery = self.subscriber("a").receive()
        self.assertTrue(before <= delivery.info["published_ms"] <= after)
        self.assertEqual(delivery.sender[1:], [os.geteuid(), 0])
        self.assertNotEqual(delivery.sender[0], 0)
        self.assertEqual(sender.request("retained", name="a")["rows"][0]["published_ms"],
                         delivery.info["published_ms"])

    def test_a_value_holds_no_name(self):
        client = self.connect()
        client.post("a", 1, retain=True)
        self.assertEqual(self.rows("names"), [])
        with self.refused("not_found"):
            client.post("a", 2)
        client.open("a")
        self.assert_nothing_more(client)

    def test_overlapping_subscriptions_of_one_port_get_a_value_once(self):
        self.retain_all(self.connect(), [("a.1", 1), ("a.2", 2), ("b.1", 3)])
        client = self.subscriber("a.1", "a.*", "*.1", "*")
        self.assertEqual(self.drain(client), [1, 2, 3])

    def test_a_port_or_a_capability_cannot_be_retained_and_reaches_nobody(self):
        sender, client = self.connect(), self.subscriber("a")
        for value in (wire.port_value(sender.open()), {"nested": [wire.capability_value(7)]}):
            with self.refused("invalid", "cannot be stored"):
                sender.post("a", value, retain=True)
        self.assert_nothing_more(client)
        self.assertEqual(self.retained(sender, "*"), {})

    def test_values_are_read_and_cleared_in_pages(self):
        client, values = self.connect(), dict(numbered(5000))
        deepest = msgpack.unpackb(b"\x91" * 30 + b"\x01")
        self.retain_all(client, [*values.items(), ("m", deepest), ("n", bytes(1 << 20)), ("z.last", 0)])
        self.assertEqual(self.retained(client, "n.*"), values)
        self.assertEqual(self.retained(client, "*.last"), {"z.last": 0})
        self.assertEqual(self.retained(client, "n"), {"n": bytes(1 << 20)})
        self.assertEqual(self.retained(client, "n.*", clear=True), values)
        self.assertEqual(client.request("retained", name="n*", clear=True)["cleared"], 1)
        self.assertEqual(self.retained(client, "*"), {"m": deepest, "z.last": 0})
        self.assertEqual(len(self.drain(self.subscriber("*"))), 2)

    def test_all_values_together_take_at_most_half_of_the_memory(self):
        self.memory_limit = None
        self.start_daemon(memory="8MiB")
        client, count = self.connect(), 0
        with self.refused("limit", "half of the limit memory"):
            while count < 100:
                client.post(f"a.{count}", bytes(100_000), retain=True)
                count += 1
        self.assertEqual(count, (4 << 20) // 100_000)
        client.post("a.0", bytes(100_000), retain=True)
        client.request("retained", name="a.1", clear=True)
        client.post("b", bytes(100_000), retain=True)


class Snapshots(TopicTest):
    def begin(self, values, **params):
        """Returns a publisher of the values, and a subscriber that has not begun to read its snapshot."""
        sender, client = self.connect(), self.connect()
        self.retain_all(sender, values)
        client.request("throttle", on=True)
        self.subscribe(client, "n.*", **params)
        return sender, client

    @pytest.mark.asan
    @pytest.mark.tsan
    def test_a_snapshot_larger_than_the_mailbox_is_whole_and_has_the_values_of_its_start(self):
        self.start_daemon(mailbox_size="64KiB")
        values = numbered(2000, 300)
        sender, client = self.begin(values)
        later = [("n.001999", "a"), ("n.000000", "b"), ("n.new", "c"), ("n.001999", "d"), ("n.001000", "e")]
        self.retain_all(sender, later)
        client.request("throttle", on=False)
        self.assertEqual(sorted(self.take(client, len(values))), [(*each, "retained") for each in values])
        self.assertEqual(self.take(client, len(later)), later)
        self.assert_nothing_more(client)
        self.assertEqual(self.status()["refused"], 0)

    def test_only_posts_are_missed_during_a_snapshot_and_their_count_comes_after_the_rest(self):
        self.start_daemon(mailbox_size="64KiB")
        values = numbered(500, 300)
        sender, client = self.begin(values, report_misses=True)
        later = [(name, bytes(300)) for name, _ in values]
        self.retain_all(sender, later)
        client.request("throttle", on=False)
        self.assertEqual(sorted(self.take(client, len(values))), [(*each, "retained") for each in values])
        count = 0
        while "missed" not in (delivery := client.receive()).info:
            self.assertEqual(delivery.info, {"name": later[count][0]})
            count += 1
        self.assertEqual(delivery.info["missed"], len(later) - count)
        self.wait_for_log("no room behind its snapshot")

    def test_a_subscriber_that_does_not_read_holds_one_portion(self):
        _, client = self.begin(numbered(3000, 1000))
        queued = self.rows("clients", id=client.hello["id"])[0]["queued_bytes"]
        self.assertTrue(0 < queued < 300_000, queued)

    @pytest.mark.asan
    def test_held_posts_and_no_unread_values_become_dead_letters_if_the_subscriber_goes(self):
        sender, client = self.begin(numbered(3000, 1000))
        for number in range(10):
            sender.post("n.live", number, publish=True)
        self.disconnect(client)
        self.wait_until(lambda: self.status()["dead_letters"] >= 10, "the dead letters")
        status = self.status()
        self.assertEqual((status["dead_letters"], status["accepted"]), (10, status["finished"] + 10))

    def test_the_posts_that_were_held_still_arrive_after_unregister(self):
        sender, client = self.begin(numbered(3000, 1000))
        sender.post("n.live", "held", publish=True)
        client.request("unregister", name="n.*")
        self.assertEqual(self.drain(client)[-1], "held")

    def test_a_snapshot_passes_over_many_values_that_it_does_not_match(self):
        self.retain_all(self.connect(), [*numbered(7000), ("z.last", 1)])
        self.assertEqual(self.take(self.subscriber("*.last"), 1), [("z.last", 1, "retained")])
