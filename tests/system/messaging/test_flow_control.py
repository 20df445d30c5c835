"""Full mailboxes: waiting for room, giving up, and what gets through regardless."""

import os
import contextlib

import pytest

import wire
from protocol_case import KIB, NEVER, ProtocolTest, now_ms
from wire import FOREVER, POST, REQUEST

pytestmark = [pytest.mark.tsan, pytest.mark.transport]

MAILBOX = 64 * KIB
LARGE = bytes(4 * KIB)


class FlowTest(ProtocolTest):
    limits = {"mailbox_size": MAILBOX, "send_timeout": NEVER, "call_timeout": NEVER}

    def full_mailbox(self):
        """Sets up a `receiver` whose `port`, named "slow", holds `filled` posts of a `sender`."""
        (self.receiver, self.port), self.sender = self.throttled("slow"), self.connect("sender")
        self.filled = self.fill(self.sender, self.port)

    def write_until_stalled(self, client, frame, most):
        """Writes a frame over and over until the daemon stops reading. Gives the bytes that it took."""
        block, written = frame * (1 + 32 * KIB // len(frame)), 0
        client.socket.settimeout(0.3)
        with contextlib.suppress(TimeoutError):
            while True:
                written += client.write_some(block[written % len(block):])
                self.assertLess(written, most, "the daemon never stopped reading")
        client.socket.settimeout(wire.DEADLINE)
        return written


class WaitingForRoom(FlowTest):
    def test_a_mailbox_holds_its_size_with_overhead_included(self):
        self.full_mailbox()
        [row] = self.rows("clients", name="slow")
        self.assertEqual(row["queued"], self.filled)
        self.assertTrue(MAILBOX - KIB < row["queued_bytes"] <= MAILBOX, row)
        _, port = self.throttled()
        self.assertLess(self.fill(self.sender, port, size=0), MAILBOX / 16)

    def test_a_post_waits_for_room_and_is_then_delivered(self):
        self.full_mailbox()
        post = self.sender.start_post("slow", "patient")
        self.assert_pending(self.sender, post)
        self.receiver.request("throttle", on=False)
        self.sender.value(post)
        self.assertEqual(self.drain(self.receiver)[self.filled:], ["patient"])

    def test_senders_get_room_in_turn(self):
        self.full_mailbox()
        # Each message takes most of the mailbox, so room is handed out once for each.
        for number in range(6):
            sender = self.connect()
            self.assert_pending(sender, sender.start_post("slow", [number, bytes(40 * KIB)]))
        self.receiver.request("throttle", on=False)
        messages = [self.receiver.receive().message for _ in range(self.filled + 6)]
        self.assertEqual([number for number, _ in messages[self.filled:]], list(range(6)))

    def test_a_small_post_does_not_pass_a_large_one_that_waits(self):
        (receiver, port), sender, other = self.throttled(), self.connect(), self.connect()
        sender.post(port, bytes(40 * KIB))
        posts = [sender.start_post(port, bytes(40 * KIB)), sender.start_post(receiver.open(), "own")]
        self.assert_pending(sender, *posts)
        with self.refused("full"):
            other.post(port, "another's", timeout_ms=0)
        receiver.request("throttle", on=False)
        self.assertEqual([len(receiver.receive().message) for _ in range(3)], [40 * KIB, 40 * KIB, 3])

    def test_a_waiter_that_gives_up_lets_in_those_behind_it(self):
        (_, port), sender = self.throttled(), self.connect()
        sender.post(port, bytes(40 * KIB))
        large = sender.start_post(port, bytes(40 * KIB), timeout_ms=50)
        sender.post(port, "small", timeout_ms=FOREVER)
        self.assertEqual(sender.result(large).code, "full")

    def test_a_post_with_its_own_timeout_ends_full_and_never_early(self):
        self.full_mailbox()
        start = now_ms()
        with self.refused("full", "mailbox_size") as error:
            self.sender.post("slow", "hurried", timeout_ms=100)
        self.assertGreaterEqual(now_ms() - start, 100)
        self.assertEqual(error["to"], "slow")
        self.assertNotIn("hurried", self.drain(self.receiver))

    def test_waiters_are_refused_closed_when_the_receiver_goes(self):
        for end in (lambda: self.receiver.request("close", port=self.port), lambda: self.receiver.close()):
            self.full_mailbox()
            post, call = self.sender.start_post("slow", LARGE), self.sender.start_call("slow", LARGE)
            self.assert_pending(self.sender, post, call)
            end()
            self.assertEqual(self.sender.result(post).code, "closed")
            with self.refused("closed") as error:
                self.sender.value(call)
            self.assertIs(error["delivered"], False)

    def test_closing_a_port_refuses_its_own_waiters_in_order_and_no_others(self):
        (receiver, kept), sender = self.throttled(), self.connect()
        closing, queued = receiver.open(), self.fill(sender, kept)
        posts = [sender.start_post((closing, kept)[number % 2], number, timeout_ms=FOREVER)
                 for number in range(6)]
        with self.refused("full"):
            sender.post(closing, "last in line, and first to give up", timeout_ms=1)
        receiver.request("close", port=closing)
        self.assertEqual(sender.result(posts[4]).code, "closed")
        self.assertEqual([(id, results[0].code) for id, results in sender.results.items()],
                         [(posts[0], "closed"), (posts[2], "closed")])
        self.assertEqual(self.drain(receiver)[queued:], [1, 3, 5])

    def test_a_call_that_never_gets_room_ends_full_if_it_names_no_timeout(self):
        for limits in ({"send_timeout": "50ms"}, {"send_timeout": "50ms", "call_timeout": "50ms"}):
            with self.subTest(limits):
                daemon = self.start_daemon(stop_timeout="100ms", **limits)
                self.full_mailbox()
                result = self.sender.result(self.sender.start_call("slow", None))
                daemon.stop()
                self.assertEqual((result.code, result.error["delivered"]), ("full", False))

    def test_a_call_that_never_gets_room_names_the_limit_that_ended_its_wait(self):
        for shorter, longer in (("call_timeout", "send_timeout"), ("send_timeout", "call_timeout")):
            with self.subTest(shorter):
                daemon = self.start_daemon(stop_timeout="100ms", **{shorter: "50ms"})
                self.full_mailbox()
                result = self.sender.result(self.sender.start_call("slow", None))
                daemon.stop()
                self.assertEqual(result.code, "full")
                self.assertIn(f"within {shorter}", result.error["message"])
                self.assertNotIn(longer, daemon.log)

    def test_a_call_that_never_gets_room_ends_timeout_if_it_names_one(self):
        self.start_daemon(send_timeout="10ms")
        self.full_mailbox()
        start = now_ms()
        with self.refused("timeout") as error:
            self.sender.call("slow", None, timeout_ms=100)
        self.assertGreaterEqual(now_ms() - start, 100)
        self.assertIs(error["delivered"], False)

    def test_a_message_stays_charged_until_its_event_ends(self):
        client, _ = self.holder("boss")
        self.spawn(client, """
            local iso = require "isoport"
            iso.register("worker", iso.port(function() iso.call("boss", nil) end))
        """)
        client.post("worker", bytes(40 * KIB))
        suspended = client.receive()
        post = client.start_post("worker", bytes(40 * KIB))
        self.assert_pending(client, post)
        client.reply(suspended, None)
        client.value(post)


class Jam(FlowTest):
    def test_after_send_timeout_a_mailbox_refuses_at_once_until_its_owner_finishes_a_message(self):
        self.start_daemon(send_timeout="200ms")
        boss, _ = self.holder("boss")
        self.spawn(boss, """
            local iso = require "isoport"
            local inbox = iso.port()
            iso.register("slow", inbox)
            while true do
              iso.call("boss", nil, 3600000)
              inbox:receive()
            end
        """, name="slow")
        order = boss.receive()
        self.fill(boss, "slow", size=len(LARGE))
        start = now_ms()
        with self.refused("full", "send_timeout"):
            boss.post("slow", LARGE)
        self.assertGreaterEqual(now_ms() - start, 200)

        other = self.connect()
        ids = [other.start_post("slow", None), other.start_call("slow", None)]
        self.settle(other)
        self.assertEqual([other.results[id][0].code for id in ids], ["full", "full"])
        for _ in range(2):
            boss.reply(order, None)
            order = boss.receive()
        other.post("slow", None)

    def test_a_send_with_its_own_timeout_still_waits_at_a_jammed_mailbox(self):
        self.start_daemon(send_timeout="20ms")
        self.full_mailbox()
        with self.refused("full"):
            self.sender.post("slow", None)
        post = self.sender.start_post("slow", "patient", timeout_ms=FOREVER)
        self.assert_pending(self.sender, post)
        self.receiver.request("throttle", on=False)
        self.sender.value(post)

    def test_a_senders_own_short_timeout_does_not_jam_the_mailbox_for_others(self):
        self.full_mailbox()
        with self.refused("full"):
            self.sender.post("slow", None, timeout_ms=10)
        other = self.connect()
        self.assert_pending(other, other.start_post("slow", None))

    def test_nor_does_a_call_timeout_that_is_shorter_than_send_timeout(self):
        self.start_daemon(call_timeout="10ms")
        self.full_mailbox()
        before = self.status()["refused"]
        with self.refused("full"):
            self.sender.call("slow", None)
        self.wait_until(lambda: self.status()["refused"] > before, "the call to leave the line")
        other = self.connect()
        self.assert_pending(other, other.start_post("slow", None))

    def test_the_log_gives_the_receivers_uid_and_queued_bytes_and_the_sender_gets_neither(self):
        self.start_daemon(send_timeout="10ms")
        self.full_mailbox()
        [row] = self.rows("clients", name="slow")
        for _ in ("after waiting", "at once"):
            with self.refused("full", "it has finished no message within send_timeout") as error:
                self.sender.post("slow", None)
            self.assertNotIn("uid", error["message"])
            self.daemon.wait_for_output(f"{error['message']}; the receiver, of uid {os.geteuid()}, "
                                        f"has {row['queued_bytes']} bytes queued")

    def test_refusals_are_all_counted_but_logged_at_a_bounded_rate(self):
        self.start_daemon(send_timeout="10ms")
        self.full_mailbox()
        before, start = self.status()["refused"], now_ms()
        for _ in range(20):
            self.sender.write(wire.frame(POST, 0, "slow", None, None) * 100)
            self.sender.request("sync")
        self.assertEqual(len(self.sender.results[0]), 2000)
        self.assertEqual(self.status()["refused"] - before, 2000)
        self.daemon.wait_for_output("slow")
        self.assertLess(self.daemon.log.count("refused a message"), 20 + (now_ms() - start) / 100)

    def test_the_log_names_the_slow_client_with_its_control_characters_escaped(self):
        self.start_daemon(send_timeout="10ms")
        receiver, sender = self.connect("slow\x1b[2J\nforged\x9b"), self.connect("sender\r\x07")
        port = receiver.open()
        receiver.request("throttle", on=True)
        self.fill(sender, port)
        with self.refused("full"):
            sender.post(port, None)
        self.daemon.wait_for_output("forged")
        self.assertNotRegex(self.daemon.log, "[\x00-\x09\x0b-\x1f\x7f-\x9f]|\nforged")
        self.assertRegex(self.daemon.log, rf"slow.*forged.*\b{os.getpid()}\b")


class Overtaking(FlowTest):
    def test_replies_requests_and_other_posts_overtake_a_post_that_waits(self):
        self.full_mailbox()
        other, port = self.holder()
        call = other.start_call(self.sender.open(), None)
        post = self.sender.start_post("slow", "waits")
        self.sender.reply(self.sender.receive(), "reply")
        self.sender.post(port, "post")
        self.assertEqual((other.value(call), other.receive().message), ("reply", "post"))
        self.assert_pending(self.sender, post)

    def test_sync_waits_for_earlier_posts_and_calls_but_not_for_later_ones_or_replies(self):
        for start in (wire.Client.start_post, wire.Client.start_call):
            (receiver, port), (_, stuck), sender = self.throttled(), self.throttled(), self.connect()
            self.fill(sender, port)
            self.fill(sender, stuck)
            start(sender, port, "earlier")
            sync = sender.start_request("sync")
            later = sender.start_post(stuck, "later")
            self.assert_pending(sender, sync)
            receiver.request("throttle", on=False)
            self.assertIsNone(sender.value(sync))
            self.assert_pending(sender, later)

    def test_a_refusal_comes_before_the_sync_that_covers_it(self):
        self.full_mailbox()
        self.sender.send(POST, 0, "slow", {"timeout_ms": 30}, None)
        self.sender.request("sync")
        self.assertEqual([result.code for result in self.sender.results[0]], ["full"])

    def test_a_whole_window_of_waiting_posts_does_not_block_the_connection(self):
        self.full_mailbox()
        frame = wire.frame(POST, 0, "slow", None, bytes(100))
        count = self.sender.hello["window"] // len(frame)
        self.sender.write(frame * count)
        self.settle(self.sender)
        self.receiver.request("throttle", on=False)
        for _ in range(self.filled + count):
            self.receiver.receive()
        self.assertEqual(self.drain(self.receiver), [])

    def test_past_the_window_the_daemon_stops_reading_and_loses_nothing(self):
        self.full_mailbox()
        frame = wire.frame(POST, 0, "slow", None, LARGE)
        window = self.sender.hello["window"]
        written = self.write_until_stalled(self.sender, frame, most=window + (2 << 20))
        self.receiver.request("throttle", on=False)
        for _ in range(self.filled + written // len(frame)):
            self.receiver.receive()
        self.sender.write(frame[written % len(frame):])
        self.sender.request("sync")
        self.assertEqual((self.drain(self.receiver), self.sender.results), ([LARGE], {}))

    def test_the_daemon_stops_reading_from_a_client_that_does_not_read(self):
        client = self.connect()
        frame = wire.frame(REQUEST, 9, "lookup", {"name": "n" * 200})
        at_first = self.status()["memory"]
        written = self.write_until_stalled(client, frame, most=4 << 20)
        self.assertLess(self.status()["memory"] - at_first, 1 << 20)
        for _ in range(written // len(frame)):
            self.assertEqual(client.result(9).code, "not_found")
        client.write(frame[written % len(frame):])
        self.assertEqual(client.result(9).code, "not_found")

    def test_a_receiver_that_stops_reading_holds_its_senders_back(self):
        (receiver, port), sender = self.holder(), self.connect()
        accepted = 0
        while not (result := sender.result(sender.start_post(port, [accepted, LARGE], timeout_ms=200))).error:
            accepted += 1
            self.assertLess(accepted * len(LARGE), 4 << 20)
        self.assertEqual(result.code, "full")
        self.assertEqual([number for number, _ in self.drain(receiver)], list(range(accepted)))

    def test_throttle_keeps_deliveries_in_the_mailbox_and_lets_results_pass(self):
        (client, port), (callee, callee_port) = self.throttled(), self.holder()
        for number in range(3):
            callee.post(port, number)
        call = client.start_call(callee_port, None)
        callee.reply(callee.receive(), "passes")
        self.assertEqual(client.value(call), "passes")
        self.assertEqual((len(client.deliveries), self.rows("ports", id=port)[0]["queued"]), (0, 3))
        self.assertEqual(self.drain(client), [0, 1, 2])


class NeverRefused(FlowTest):
    def test_a_client_with_a_full_mailbox_gets_each_reply_end_of_call_and_death_notice_once(self):
        (client, port), (peer, peer_port) = self.throttled(), self.holder()
        client.request("watch", port=peer_port, listener=port)
        self.fill(peer, port)
        answered, abandoned = client.start_call(peer_port, None), client.start_call(peer_port, None)
        expired = client.start_call(peer_port, None, timeout_ms=10)
        peer.reply(peer.receive(), LARGE)
        self.assertEqual((client.value(answered), client.result(expired).code), (LARGE, "timeout"))
        self.disconnect(peer)
        self.assertEqual(client.result(abandoned).code, "closed")
        self.assertEqual([message for message in self.drain(client) if isinstance(message, dict)],
                         [{"closed": wire.port_value(peer_port), "reason": "disconnected"}])
        self.assertEqual(client.results, {})

    def test_an_isolate_with_a_full_mailbox_gets_its_reply_death_notice_and_control(self):
        boss, listener = self.holder("boss")
        doomed = boss.open()
        handle = self.spawn(boss, """
            local iso = require "isoport"
            iso.register("slow", iso.port())
            iso.watch(..., iso.port(function(notice) iso.send("boss", notice.reason) end))
            iso.send("boss", iso.call("boss", nil))
        """, message=wire.port_value(doomed))
        call = boss.receive()
        self.fill(boss, "slow")
        boss.reply(call, "reply")
        self.assertEqual(boss.receive().message, "reply")
        boss.request("close", port=doomed)
        self.assertEqual(boss.receive().message, "closed")
        self.control(boss, "ping", handle, listener=listener, response="pong", priority="before_next_event")
        self.assertEqual(boss.receive().message, "pong")
        self.assertEqual(self.drain(boss), [])

    def test_a_reply_that_would_fill_a_mailbox_to_twice_its_size_ends_its_call_full(self):
        boss, _ = self.holder("boss")
        handle = self.spawn(boss, """
            local iso = require "isoport"
            for number = 1, 5 do
              iso.timer(0, function()
                local ok, problem = pcall(iso.call, "boss", nil)
                iso.send("boss", {number, ok and "replied" or problem.code})
              end)
            end
            iso.port()
        """)
        calls = [boss.receive() for _ in range(5)]
        self.control(boss, "pause", handle)
        self.wait_until(lambda: self.rows("isolates", state="paused"), "the pause")
        for call in calls:
            boss.reply(call, bytes(40 * KIB))
        self.control(boss, "resume", handle)
        self.assertEqual(dict(boss.receive().message for _ in calls),
                         {1: "replied", 2: "replied", 3: "replied", 4: "full", 5: "full"})

    def test_replies_to_a_client_that_does_not_read_end_full_too(self):
        (callee, port), caller = self.holder(), self.connect()
        calls = [caller.start_call(port, None) for _ in range(100)]
        for delivery in [callee.receive() for _ in calls]:
            callee.reply(delivery, bytes(40 * KIB))
        self.settle(callee)
        self.assertEqual({caller.result(call).code for call in calls}, {None, "full"})
