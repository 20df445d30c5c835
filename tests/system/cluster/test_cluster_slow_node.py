"""A node that takes messages more slowly than they are sent, until the mailbox for it is full."""

import pytest

from cluster_case import ClusterTest
from tcp_relay import Relay
from wire import FOREVER

pytestmark = pytest.mark.asan

BULK = bytes(60_000)


class FullMailbox(ClusterTest):
    """Each test starts with a slow link from a to b, and with a's mailbox for b full."""

    def setUp(self):
        super().setUp()
        self.relay = Relay(self, self.start_nats().port)
        a = self.start_node("a", servers=[self.relay.url], limits={"mailbox_size": "2MiB"})
        self.a, self.b = self.join(a, self.start_node("b"))
        self.b.spawn('local iso = require "isoport"; iso.register("news", iso.port(function() end), "topic")')
        a.wait_for_topic("news", 1)
        self.receiver, self.sender = self.b.serving("sink"), a.connect()
        self.port, self.bounce = self.sender.request("lookup", name="sink@b"), self.sender.open()
        self.sender.post("sink@b", "first")
        self.assertEqual(self.receiver.receive().message, "first")
        a.wait_to_see("b", unconfirmed_bytes=0)

        # Only a topic can fill the mailbox, since a route gives its node only so much at once.
        self.relay.upload_rate = 20_000
        self.wait_until(lambda: self.publish(10) or a.sees("b")["unconfirmed_bytes"] >= 4 << 20, "a backlog")
        self.publish(50)
        self.assertRegex(a.daemon.log, r'\(b\) has \d+ bytes queued and no room, so it misses messages')

    def publish(self, count):
        for _ in range(count):
            self.a.observer.post("news", BULK)

    def post_three(self, *addresses):
        for to in addresses:
            for number in range(3):
                self.sender.post(to, [to, number, BULK], bounce=self.bounce, timeout_ms=FOREVER)

    def assert_in_order(self, messages, *addresses):
        for address in addresses:
            self.assertEqual([number for to, number, _ in messages if to == address], [0, 1, 2])

    def test_posts_wait_and_arrive_in_order_when_the_node_catches_up(self):
        self.post_three("sink@b", self.port)
        self.relay.upload_rate = None
        self.assert_in_order(self.take(self.receiver, 6), "sink@b", self.port)

    def test_posts_that_wait_bounce_when_the_node_stops(self):
        self.post_three("sink@b", self.port)
        self.b.daemon.stop()
        bounces = self.take(self.sender, 6)
        self.assertLessEqual({bounce["reason"] for bounce in bounces}, {"closed", "not_found", "unreachable"})
        self.assertCountEqual([bounce["message"][:2] for bounce in bounces],
                              [[to, number] for to in ("sink@b", self.port) for number in range(3)])
        self.relay.upload_rate = None
        self.a.wait_to_see("b", state="down", unconfirmed_bytes=0)

    def test_a_port_closes_while_posts_to_it_wait_and_the_mailbox_stays_full(self):
        self.post_three(self.port)
        self.receiver.request("close", port=self.port)
        bounces = self.take(self.sender, 2)

        # The first post had left the route, whose member lasts until the node has refused that post too.
        self.relay.upload_rate = 10_000_000
        while not self.sender.deliveries:
            self.publish(5)
            self.sender.request("sync")
        bounces += self.take(self.sender, 1)
        self.assertEqual([(bounce["reason"], bounce["message"][1]) for bounce in bounces],
                         [("closed", 1), ("closed", 2), ("closed", 0)])
        self.relay.upload_rate = None
        self.a.wait_to_see("b", state="up", unconfirmed_bytes=0)
