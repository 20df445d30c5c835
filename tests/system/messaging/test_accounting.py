"""Every accepted post is finished or is a dead letter, and the counts, the events and the log all say so."""

import re

import pytest

from protocol_case import KIB, ProtocolTest, now_ms

pytestmark = pytest.mark.tsan


class Accounting(ProtocolTest):
    def counts(self):
        status = self.status()
        return status["accepted"], status["finished"], status["dead_letters"]

    def logged_dead_letters(self):
        return sum(map(int, re.findall(r"(\d+) dead letters?(?:,| more)", self.daemon.log)))

    def test_a_post_counts_once_through_a_pool_and_once_more_for_each_copy_of_a_topic(self):
        sender, members = self.connect(), [self.holder() for _ in range(3)]
        for member, port in members:
            member.request("register", name="pool", port=port, kind="pool")
            member.request("register", name="topic", port=port, kind="topic")
        sender.post("pool", 1)
        self.wait_until(lambda: self.counts() == (1, 1, 0))
        sender.post("topic", 2)
        self.wait_until(lambda: self.counts() == (5, 5, 0))

    def test_refused_posts_calls_and_notifications_are_not_counted(self):
        (receiver, port), (sender, listener) = self.throttled(), self.holder()
        sender.request("watch", port=port, listener=listener)
        call = sender.start_call(port, 1)
        self.settle(sender)
        receiver.request("close", port=port)
        with self.refused("closed"):
            sender.post(port, 2)
        self.assertEqual(sender.result(call).code, "closed")
        sender.receive()
        self.assertEqual(self.counts(), (0, 0, 0))

    def test_one_line_of_the_log_counts_all_that_a_closed_port_had_not_read(self):
        (receiver, port), sender = self.throttled("reader"), self.connect()
        for number in range(40):
            sender.post(port, number)
        receiver.request("close", port=port)
        self.daemon.wait_for_output(f'40 dead letters, undelivered to client {receiver.hello["id"]} (reader')
        self.assertIn("): its port was closed\n", self.daemon.log)

    def test_the_log_is_bounded_and_its_numbers_still_add_up(self):
        (receiver, _), sender, start = self.throttled(), self.connect(), now_ms()
        for _ in range(300):
            port = receiver.open()
            sender.post(port, None)
            receiver.request("close", port=port)
        self.wait_until(lambda: self.logged_dead_letters() == 300, "the log to count every dead letter")
        self.assertLess(self.daemon.log.count("dead letter"), 22 + 3 * (now_ms() - start) / 1000)
        self.assertEqual(self.counts(), (300, 0, 300))

    def test_posts_whose_handlers_were_suspended_when_their_isolate_died_bounce(self):
        (sender, bounce), (witness, _) = self.holder(), self.holder("witness")
        handle = self.spawn(sender, """
            local iso = require "isoport"
            iso.register("sleeper", iso.port(function() iso.call("witness", nil, 3600000) end))
        """)
        for number in range(3):
            sender.post("sleeper", number, bounce=bounce)
            witness.receive()
        self.control(sender, "kill", handle, priority="immediate")
        bounces = [sender.receive().message for _ in range(3)]
        self.assertEqual([(bounce["message"], "delivered" in bounce) for bounce in bounces],
                         [(0, False), (1, False), (2, False)])
        self.assertEqual(self.counts(), (3, 0, 3))

    def test_what_an_isolate_had_not_started_goes_back_to_its_pool(self):
        sender = self.connect()
        handle = self.spawn(sender, """
            local iso = require "isoport"
            iso.register("jobs", iso.port(function() end), "pool")
        """)
        self.control(sender, "pause", handle)
        for number in range(3):
            sender.post("jobs", [number, bytes(KIB)])
        other, port = self.holder()
        other.request("register", name="jobs", port=port, kind="pool")
        self.control(sender, "kill", handle, priority="immediate")
        self.assertEqual([other.receive().message[0] for _ in range(3)], [0, 1, 2])
        self.wait_until(lambda: self.counts() == (3, 3, 0))
