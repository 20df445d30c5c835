"""Retained values reach subscribers on other nodes, with no gap, no repeat and no step backwards."""

import random
import time

import pytest

from access_case import ALICE, Guest, needs_root, rule
from cluster_case import frozen
from cluster_topic_case import ClusterTopicTest
from impostor import Impostor
from wire import FOREVER

PUBLISH, LOOKUP, FAILURE, QUERY, VALUE, PAGE_END = 3, 7, 9, 16, 17, 18


class Values(ClusterTopicTest):
    def rows(self, node, pattern="*"):
        return node.observer.request("retained", name=pattern)["rows"]

    def test_a_value_stays_on_its_node_and_reaches_new_subscribers_of_exported_names(self):
        a, b = self.join(self.start_node("a", export=["site.*", "a.*"]),
                         self.start_node("b", export=["site.*", "b.*"]))
        self.retain(a, ("a.x", 0), ("b.x", 0), ("site.door", 1), ("site.lamp", 2), ("site.window", 3))
        subscriber = self.subscribe(b, "site.lamp")
        delivery = subscriber.receive()
        published_ms = self.rows(a, "site.lamp")[0]["published_ms"]
        self.assertEqual((delivery.message, delivery.sender[0]), (2, b.sees("a")["id"]))
        self.assertEqual(delivery.info, {"name": "site.lamp", "retained": True, "published_ms": published_ms})
        self.subscribe(b, "*", client=subscriber)  # Its older subscription has given it site.lamp.
        self.assert_gets(subscriber, ("site.door", 1), ("site.window", 3), retained=True)
        self.retain(a, ("site.door", 4))
        self.assert_gets(subscriber, ("site.door", 4))
        self.assertEqual(self.rows(b), [])

        a.observer.request("retained", name="site.lamp", clear=True)
        self.assert_gets(self.subscribe(b, "site.*"), ("site.door", 4), ("site.window", 3), retained=True)

    def test_of_several_nodes_values_no_older_one_follows_a_newer_one(self):
        a, b, c = self.start_three()
        for node, names in (a, "xy"), (b, "yz"), (c, "xw"), (a, "z"):
            self.retain(node, *((f"site.{name}", node.name) for name in names))
            newest = max(row["published_ms"] for row in self.rows(node))
            self.wait_until(lambda: time.time() * 1000 > newest + 20, "a later time")
        self.retain(a, ("site.~", "last"))
        with frozen(a.daemon):  # A node that does not answer holds up nothing.
            subscriber = self.subscribe(b, "site.*")
            self.assert_gets(subscriber, ("site.y", "b"), ("site.z", "b"), ("site.w", "c"), ("site.x", "c"),
                             retained=True)
            self.publish(c, ("site.live", 1))
            self.assert_gets(subscriber, ("site.live", 1))
        self.assert_gets(subscriber, ("site.z", "a"), ("site.~", "last"), retained=True)

    @pytest.mark.asan
    def test_a_subscriber_catches_up_after_an_outage(self):
        a, b = self.start_two(timeout="2s")
        subscriber = self.subscribe(b, "site.*")
        self.retain(a, ("site.door", 1))
        self.assertEqual(subscriber.receive().message, 1)
        with frozen(self.nats.process):
            a.wait_to_see("b", state="down")
            b.wait_to_see("a", state="down")
            self.retain(a, ("site.door", 2), ("site.door", 3), ("site.lamp", 4))
            late = self.subscribe(b, "site.lamp")
        self.assert_gets(subscriber, ("site.door", 3), ("site.lamp", 4), retained=True)
        self.assert_gets(late, ("site.lamp", 4), retained=True)
        self.retain(a, ("site.lamp", 5))
        for each in subscriber, late:
            self.assert_gets(each, ("site.lamp", 5))

    @needs_root
    def test_pages_larger_than_the_subscribers_quota_are_paced_too(self):
        self.folder.chmod(0o755)
        a, b = self.join(self.start_node("a", timeout="3s"),
                         self.start_node("b", timeout="3s", limits={"user_memory": "512KiB"},
                                         access=[rule(ALICE, subscribe=["*"])]))
        values = [(f"site.{number:04}", bytes(100)) for number in range(4000)]
        self.retain(a, *values)
        guest = Guest(ALICE, b.path)
        self.addCleanup(guest.close)
        self.assert_gets(self.subscribe(b, "*", client=guest), *values, retained=True)


class UnderAStream(ClusterTopicTest):
    """Each name's values count up from 0, and are replaced while a subscriber on the other node gets them."""

    def start(self, name_count, padding=b"", **options):
        self.a, self.b = self.start_two(**options)
        self.latest = {f"site.{number:05}": 0 for number in range(name_count)}
        self.retain(self.a, *((name, [0, padding]) for name in self.latest))

    def start_replacing(self, names):
        posts = []
        for name in names:
            self.latest[name] += 1
            posts.append(self.a.observer.start_post(name, [self.latest[name], b""], retain=True))
        return posts

    def confirm(self, posts):
        for post in posts:
            self.a.observer.value(post)

    def take_one(self, subscriber, seen):
        """Returns False at the end of the stream. Only a name's first delivery may be a retained value."""
        delivery = subscriber.receive()
        name = delivery.info["name"]
        self.assertNotIn("missed", delivery.info)
        if name == "site.end":
            return False
        if name in seen:
            self.assertEqual((delivery.info.get("retained"), delivery.message[0]), (None, seen[name] + 1))
        seen[name] = delivery.message[0]
        return True

    def take_the_rest(self, subscriber, seen):
        while len(seen) < len(self.latest):
            self.take_one(subscriber, seen)
        self.publish(self.a, ("site.end", None))
        while self.take_one(subscriber, seen):
            pass
        self.assertEqual(seen, self.latest)

    @pytest.mark.tsan
    def test_a_snapshot_larger_than_the_mailboxes_has_no_gap_and_no_repeat(self):
        self.start(3000, bytes(1000), limits={"mailbox_size": "256KiB"})
        hot_names, chance = list(self.latest)[::15], random.Random(1)
        subscriber, seen, posts = self.subscribe(self.b, "site.*"), {}, []
        while len(seen) < len(self.latest):
            self.confirm(posts)
            posts = self.start_replacing(chance.choices(hot_names, k=5))
            for _ in range(20):
                if len(seen) < len(self.latest):
                    self.take_one(subscriber, seen)
        self.confirm(posts)
        self.take_the_rest(subscriber, seen)

    @pytest.mark.scale
    def test_a_page_does_not_pass_the_publishes_in_the_backlog(self):
        self.start(2)
        self.a.spawn("""
            local iso = require "isoport"
            for _ = 1, 5000 do iso.subscribe("site.*", iso.port(function() end)) end
            iso.register("ready", iso.port(print))
        """)
        self.a.observer.request("lookup", name="ready", wait_ms=FOREVER)
        self.subscribe(self.b, "site.*")
        self.wait_for_interest(of=self.b, on=self.a)
        for _ in range(3):
            self.confirm(self.start_replacing(list(self.latest) * 100))
            subscriber = self.subscribe(self.b, "site.*")
            self.take_the_rest(subscriber, {})


@pytest.mark.asan
class ByHand(ClusterTopicTest):
    """The test plays the other node, so that it chooses the order of the records."""

    def start(self, **options):
        self.a, = self.join(self.start_node("a", **options))
        self.x = Impostor(self)
        self.x.send(b"")
        self.a.wait_to_see("x", state="up")

    def records(self, kind):
        """Returns the records of this kind that the daemon writes before it answers two lookups in turn."""
        found = []
        for _ in range(2):
            self.x.send_record(LOOKUP, 99, 0, "nothing", 0, 0)
            while (record := self.x.receive_record())[:2] != [FAILURE, 99]:
                found += [record] if record[0] == kind else []
        return found

    def next_query(self):
        while (record := self.x.receive_record())[0] != QUERY:
            pass
        return record[1], record[3]

    def test_a_value_is_left_out_only_if_a_publish_has_replaced_it(self):
        self.start()
        subscriber = self.subscribe(self.a, "site.*")
        query, text = self.next_query()
        self.assertEqual(text, "site.* ")
        live = [("site.newer", 21), ("site.same", 20), ("site.stale", 19), ("site.unretained", 0)]
        for number, (name, serial) in enumerate(live, 1):
            self.x.send_record(PUBLISH, number, 0, name, serial, 0, "live")
        self.assert_gets(subscriber, *((name, "live") for name, _ in live))
        for name in ["other", *(name for name, _ in live)]:
            self.x.send_record(VALUE, query, 20, name, 1000, 0, "value")
        self.x.send_record(PAGE_END, query, 0, "", 1, 0)
        self.assert_gets(subscriber, ("site.stale", "value"), ("site.unretained", "value"), retained=True)
        self.assertEqual(self.next_query()[1], "site.* site.unretained")

    def test_overlapping_subscriptions_get_a_value_once_from_whichever_reaches_it_first(self):
        self.start()
        subscriber = self.subscribe(self.a, "site.*", "site.z*")
        (older, _), (newer, _) = self.next_query(), self.next_query()
        for query, number in (older, 1), (newer, 1), (newer, 2), (older, 2), (newer, 3):
            self.x.send_record(VALUE, query, 1, f"site.z{number}", 1000, 0, "value")
        self.x.send_record(PAGE_END, newer, 0, "", 0, 0)
        self.records(QUERY)
        subscriber.request("unregister", name="site.*")  # Its snapshot never reaches site.z3.
        self.x.send_record(PUBLISH, 1, 0, "site.z4", 0, 0, "live")
        self.assert_gets(subscriber, *((f"site.z{number}", "value") for number in (1, 2, 3)), retained=True)
        self.assert_gets(subscriber, ("site.z4", "live"))

    def test_few_queries_are_in_flight_and_one_outlives_its_subscription(self):
        self.start()
        subscriber = self.subscribe(self.a, *(f"site.{number}.*" for number in range(20)))
        queries = [self.next_query() for _ in range(8)]
        self.assertEqual(self.records(QUERY), [])
        self.x.send_record(PAGE_END, queries[0][0], 0, "", 0, 0)
        self.assertEqual([record[3] for record in self.records(QUERY)], ["site.8.* "])
        subscriber.close()
        self.wait_until(lambda: not self.a.observer.rows("names"), "the subscriptions to end")
        self.x.send_record(VALUE, queries[1][0], 1, "site.1.door", 1000, 0, "late")
        self.x.send_record(PAGE_END, queries[1][0], 0, "", 1, 0)
        self.assertEqual(self.records(QUERY), [])

    def test_the_next_page_waits_until_the_subscriber_has_room(self):
        self.start(limits={"mailbox_size": "64KiB"})
        subscriber = self.subscribe(self.a, "site.*")
        subscriber.request("throttle", on=True)
        query, _ = self.next_query()
        values = [(f"site.{number:02}", bytes(2000)) for number in range(50)]
        for name, value in values:
            self.x.send_record(VALUE, query, 1, name, 1000, 0, value)
        self.x.send_record(PAGE_END, query, 0, "", 1, 0)
        self.assertEqual(self.records(QUERY), [])
        subscriber.request("throttle", on=False)
        self.assert_gets(subscriber, *values, retained=True)
        self.assertEqual(self.next_query()[1], "site.* site.49")

    def test_a_page_that_failed_is_asked_for_again(self):
        self.start(timeout="6s")
        self.subscribe(self.a, "site.*")
        query, text = self.next_query()
        self.x.send_record(PAGE_END, query, 0, "no room", 0, 3)
        self.assertEqual(self.next_query()[1], text)
        self.a.daemon.wait_for_output('node "x" could not send retained values, and will be asked again')

    def test_a_query_gives_only_exported_names(self):
        self.start(export=["site.*"])
        self.retain(self.a, ("private", 1), ("site.door", 2), ("site.lamp", 3), ("top.secret", 4))
        self.x.send_record(QUERY, 1, 0, "* ", 1 << 20, 0)
        self.x.send_record(QUERY, 2, 0, "private ", 1 << 20, 0)
        self.x.send_record(QUERY, 3, 0, "* site.door", 1 << 20, 0)
        self.assertEqual([(record[1], record[3], record[7]) for record in self.records(VALUE)],
                         [(1, "site.door", 2), (1, "site.lamp", 3), (3, "site.lamp", 3)])
