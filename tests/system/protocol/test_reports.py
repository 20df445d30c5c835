"""Clients that report what became of each delivery: finished, failed or returned."""

import json

import pytest

import wire
from protocol_case import KIB, NEVER, ProtocolTest
from wire import FINISHED, POST, RESULT, RETURN, port_value

pytestmark = [pytest.mark.asan, pytest.mark.tsan, pytest.mark.transport]


class ReportsTest(ProtocolTest):
    limits = {"send_timeout": NEVER, "call_timeout": NEVER}

    def reporter(self, name=None):
        """Returns a client that sends reports, and its port."""
        client = self.connect(name, reports=True)
        return client, client.open(name)

    def worker(self, concurrency=None):
        client, port = self.reporter()
        client.request("register", name="jobs", port=port, kind="pool", concurrency=concurrency)
        return client, port

    def take(self, client, count):
        return [client.receive().message for _ in range(count)]

    def report(self, client, *elements):
        client.send(*elements)
        self.settle(client)

    def counts(self):
        status = self.status()
        return status["accepted"], status["finished"], status["dead_letters"]

    def assert_gets_nothing(self, client):
        self.settle(client)
        self.settle(client)
        self.assertEqual(list(client.deliveries), [])


class Finishing(ReportsTest):
    def test_a_simple_client_has_finished_a_post_once_it_is_written(self):
        receiver, port = self.holder()
        self.connect().post(port, 1)
        receiver.receive()
        self.disconnect(receiver)
        self.assertEqual(self.counts(), (1, 1, 0))

    def test_posts_are_finished_in_any_order_and_each_only_once(self):
        (receiver, port), sender = self.reporter(), self.connect()
        for number in range(1, 7):
            sender.post(port, number)
        self.take(receiver, 6)
        for first, count, finished in [(1, 0, 0), (4, 2, 2), (1, 1, 3), (4, 2, 3), (7, 100, 3), (0, 4, 5),
                                       (6, 2**64 - 1, 6)]:
            self.report(receiver, FINISHED, first, count)
            self.assertEqual(self.counts(), (6, finished, 0), (first, count))
        sender.post(port, 7)
        receiver.receive()
        self.settle(receiver)
        self.assertEqual(self.counts(), (7, 6, 0))

    def test_calls_and_notifications_have_numbers_too(self):
        (receiver, port), (sender, watched) = self.reporter(), self.holder()
        receiver.request("watch", port=watched, listener=port)
        sender.post(port, "first")
        sender.request("close", port=watched)
        call = sender.start_call(port, "third")
        sender.post(port, "fourth")
        deliveries = [receiver.receive() for _ in range(4)]
        self.assertEqual([delivery.call for delivery in deliveries], [0, 0, 3, 0])
        self.report(receiver, FINISHED, 2, 3)
        self.assertEqual(self.counts(), (2, 1, 0))
        receiver.reply(deliveries[2], "still answerable")
        self.assertEqual(sender.value(call), "still answerable")

    def test_what_is_unfinished_at_a_crash_is_a_dead_letter_that_may_have_been_handled(self):
        (receiver, port), (sender, bounce) = self.reporter("crasher"), self.holder()
        for number in range(3):
            sender.post(port, number, bounce=bounce)
        self.take(receiver, 3)
        self.report(receiver, FINISHED, 2, 1)
        self.disconnect(receiver)
        self.assertEqual(self.take(sender, 2),
                         [{"to": port_value(port), "reason": "closed", "message": n} for n in (0, 2)])
        self.assertEqual(self.counts(), (3, 1, 2))
        self.daemon.wait_for_output("2 dead letters, unfinished by client")

    def test_a_post_can_be_finished_after_its_port_has_closed(self):
        receiver, port = self.reporter()
        self.connect().post(port, 1)
        receiver.receive()
        receiver.request("close", port=port)
        self.report(receiver, FINISHED, 1, 1)
        self.assertEqual(self.counts(), (1, 1, 0))

    def test_an_answer_with_an_error_makes_a_post_a_dead_letter(self):
        (receiver, port), (sender, bounce) = self.reporter("picky"), self.holder()
        for number in range(3):
            sender.post(port, number, bounce=bounce)
        self.take(receiver, 3)
        self.report(receiver, RESULT, 2, {"message": "out of \x1b[2Jstock" + "é" * 500}, None)
        self.assertEqual(self.counts(), (3, 0, 1))
        self.assertEqual(sender.receive().message, {"to": port_value(port), "reason": "failed", "message": 1})
        self.daemon.wait_for_output("its handler failed: out of \\x1b[2Jstocké")
        events = json.loads(self.cli_output("events", "--json"))
        [event] = [event for event in events if event["event"] == "dead_letter"]
        self.assertIn("its handler failed: out of", event["cause"])
        self.report(receiver, RESULT, 2, {"message": "again"}, None)
        self.report(receiver, RESULT, 3, None, None)
        self.assertEqual(self.counts(), (3, 1, 1))

    def test_a_kept_post_takes_no_room_and_past_a_bound_only_its_envelope_is_kept(self):
        self.start_daemon(mailbox_size="1MiB")
        (receiver, port), (sender, bounce) = self.reporter(), self.holder()
        before = self.status()["memory"]
        for _ in range(200):
            sender.post(port, bytes(256 * KIB), bounce=bounce)
            receiver.receive()
        self.assertLess(self.status()["memory"] - before, 10 * KIB * KIB)
        self.disconnect(receiver)
        self.assertEqual(sender.receive().message, {"to": port_value(port), "reason": "closed"})
        self.assertEqual(self.counts(), (200, 0, 200))

    def test_a_malformed_report_is_fatal(self):
        for report in ([FINISHED, 1], [FINISHED, 1, -1], [RETURN, 1, "port"], [RETURN, 1, 0, 0]):
            client, _ = self.reporter()
            client.send(*report)
            self.assert_fatal(client, "invalid", "three unsigned integers")

    def test_a_client_that_did_not_ask_cannot_report(self):
        client = self.connect()
        client.send(FINISHED, 9, 1)
        self.assertEqual(client.result(9).code, "invalid")


class Pools(ReportsTest):
    def post_jobs(self, count, **options):
        sender = self.connect()
        for number in range(count):
            sender.post("jobs", number, **options)

    def test_the_backlog_stays_in_the_pool_for_a_member_that_joins_late(self):
        first, _ = self.worker(concurrency=2)
        self.post_jobs(6)
        self.assertEqual(self.take(first, 2), [0, 1])
        self.assert_gets_nothing(first)
        late, _ = self.worker(concurrency=1)
        self.assertEqual(self.take(late, 1), [2])
        first.send(FINISHED, 2, 1)
        self.assertEqual(self.take(first, 1), [3])
        late.send(RESULT, 1, {"message": "a failure frees the place too"}, None)
        self.assertEqual(self.take(late, 1), [4])

    def test_without_a_concurrency_the_member_with_the_fewest_unfinished_posts_is_chosen(self):
        (slow, _), (fast, _), sender = self.worker(), self.worker(), self.connect()
        sender.post("jobs", "stuck")
        for number in range(1, 5):
            sender.post("jobs", number)
            self.assertEqual(fast.receive().message, number)
            self.report(fast, FINISHED, number, 1)
        self.assertEqual([slow.receive().message, *slow.deliveries], ["stuck"])

    def test_what_a_member_returns_goes_to_the_head_of_the_pool_in_order(self):
        for whole_client in (False, True):
            leaving, port = self.worker(concurrency=4)
            self.post_jobs(7)
            self.take(leaving, 4)
            other, _ = self.worker(concurrency=1)
            leaving.send(FINISHED, 1, 1)
            self.assertEqual((self.take(other, 1), self.take(leaving, 1)), ([4], [5]))
            leaving.send(RETURN, 1, 0 if whole_client else port)
            if whole_client:
                self.assertRaises(EOFError, leaving.read_frame)
            else:
                leaving.request("close", port=port)
            for number, expected in enumerate([1, 2, 3, 5, 6], 1):
                other.send(FINISHED, number, 1)
                self.assertEqual(other.receive().message, expected)
            other.send(FINISHED, 6, 1)
            self.disconnect(other)
        self.assertEqual(self.counts(), (14, 14, 0))
        self.assertNotIn("dead letter", self.daemon.log)

    def test_a_returned_call_is_answered_by_another_member(self):
        (leaving, _), sender = self.worker(), self.connect()
        call = sender.start_call("jobs", "question")
        leaving.receive()
        other, _ = self.worker()
        leaving.send(RETURN, 0, 0)
        other.reply(other.receive(), "answer")
        self.assertEqual(sender.value(call), "answer")

    def test_what_the_last_member_returns_was_surely_not_delivered(self):
        (leaving, port), (sender, bounce) = self.worker(), self.holder()
        sender.post("jobs", "seen", bounce=bounce)
        sender.post("jobs", "unseen", bounce=bounce)
        call = sender.start_call("jobs", "unseen")
        self.take(leaving, 3)
        leaving.send(RETURN, 1, 0)
        error = sender.result(call).error
        self.assertEqual((error["code"], error["delivered"]), ("closed", False))
        self.assertCountEqual(self.take(sender, 2), [
            {"to": port_value(port), "reason": "closed", "message": "seen"},
            {"to": port_value(port), "reason": "closed", "delivered": False, "message": "unseen"}])

    def test_a_return_of_one_port_leaves_the_deliveries_of_another(self):
        leaving, port = self.worker()
        other_port, sender = leaving.open(), self.connect()
        sender.post("jobs", "job")
        sender.post(other_port, "private")
        self.take(leaving, 2)
        other, _ = self.worker()
        leaving.send(RETURN, 0, port)
        leaving.request("close", port=port)
        self.assertEqual(other.receive().message, "job")
        self.report(leaving, FINISHED, 1, 2)
        self.assertEqual(self.counts(), (2, 1, 0))

    def test_nothing_that_a_crashed_member_was_sent_goes_to_another(self):
        crashing, _ = self.worker(concurrency=2)
        self.post_jobs(3)
        self.take(crashing, 2)
        other, _ = self.worker()
        self.assertEqual(other.receive().message, 2)
        self.disconnect(crashing)
        self.assert_gets_nothing(other)
        self.assertEqual(self.counts(), (3, 0, 2))

    def test_leaving_returns_nothing(self):
        leaving, _ = self.worker()
        self.post_jobs(2)
        self.take(leaving, 2)
        other, _ = self.worker()
        leaving.request("unregister", name="jobs")
        self.report(leaving, FINISHED, 1, 2)
        self.assert_gets_nothing(other)
        self.assertEqual(self.counts(), (2, 2, 0))

    @pytest.mark.scale
    def test_the_log_names_a_member_that_stays_at_its_concurrency(self):
        keeper, _ = self.worker(concurrency=2)
        self.post_jobs(5)
        self.daemon.wait_for_output(f'client {keeper.hello["id"]} (pid')
        self.assertIn('at its concurrency (2) in the pool "jobs" for 5 s, while 3 wait', self.daemon.log)


class Backpressure(ReportsTest):
    limits = {"mailbox_size": 64 * KIB, "send_timeout": NEVER}

    def test_a_sender_that_waits_hears_that_the_daemon_is_alive(self):
        _, port = self.throttled()
        simple, sender = self.connect(), self.connect(reports=True)
        self.fill(sender, port)
        simple.start_post(port, "waits")
        sender.start_post(port, "waits")
        while not sender.waiting_frames:
            sender.read_frame()
        self.settle(simple)
        self.assertEqual(simple.waiting_frames, 0)

    def test_with_stop_at_refusal_the_accepted_posts_are_the_first_ones(self):
        (receiver, port), sender = self.throttled(), self.connect(stop_at_refusal=True)
        filled = self.fill(self.connect(), port, size=16 * KIB)
        _, idle = self.holder()
        sender.write(wire.frame(POST, 1, idle, None, "accepted") +
                     wire.frame(POST, 2, port, {"timeout_ms": 20}, "refused") +
                     wire.frame(POST, 3, idle, None, "would fit") + wire.frame(POST, 4, port, None, "late"))
        self.assertEqual([sender.result(id).code for id in (1, 2, 3, 4)], [None, "full", "closed", "closed"])
        self.assertEqual(len(self.drain(receiver)), filled)
