"""The hello, framing, ids, and what happens to a client that sends a bad frame."""

import os
import random
import struct

import pytest

import wire
from protocol_case import KIB, ProtocolTest, now_ms
from wire import CALL, POST, REQUEST, RESULT, Raw

pytestmark = [pytest.mark.asan, pytest.mark.transport]


class Greeting(ProtocolTest):
    def test_hello_gives_the_default_limits(self):
        hello = self.connect().hello
        expected = {"version": 1, "message_size": 8 << 20, "mailbox_size": 16 << 20,
                    "send_timeout_ms": 5000, "call_timeout_ms": 5000}
        self.assertEqual({key: hello[key] for key in expected}, expected)
        self.assertGreater(hello["window"], 0)

    def test_each_client_has_its_own_id_and_none_has_the_daemons(self):
        self.assertEqual(len({0, *(self.connect().hello["id"] for _ in range(5))}), 6)

    def test_a_first_frame_that_is_not_a_good_hello_is_fatal(self):
        for first in ([REQUEST, 1, "open", None], [POST, 1, "name", None, 1], [RESULT, 1, None, None],
                      [REQUEST, 1, "hello", None], [REQUEST, 1, "hello", {"version": 2}],
                      [REQUEST, 1, "hello", {"version": "1"}],
                      [REQUEST, 1, "hello", {"version": 1, "colour": "red"}]):
            with self.subTest(first):
                client = self.connect(hello=False)
                client.send(*first)
                self.assert_fatal(client, "invalid")

    def test_only_a_client_without_a_whole_hello_is_dropped_after_five_seconds(self):
        greeted, start = self.connect(), now_ms()
        silent, halfway = self.connect(hello=False), self.connect(hello=False)
        halfway.write(wire.frame(REQUEST, 1, "hello", {"version": 1})[:-1])
        self.assert_fatal(silent, "timeout", "hello")
        self.assertGreater(now_ms() - start, 4900)
        self.assert_fatal(halfway, "timeout", "hello")
        self.assertIsNone(greeted.request("sync"))

    def test_a_second_hello_is_invalid(self):
        client = self.connect()
        with self.refused("invalid", "hello"):
            client.request("hello", version=1)
        self.assertIsNone(client.request("sync"))

    def test_frames_may_follow_hello_without_waiting_for_its_result(self):
        client = self.connect(hello=False)
        client.write(wire.frame(REQUEST, 1, "hello", {"version": 1}) + wire.frame(REQUEST, 2, "open", None))
        self.assertGreater(client.value(2), 0)


class Framing(ProtocolTest):
    def test_a_frame_split_at_any_byte_is_handled(self):
        (receiver, port), sender = self.holder(), self.connect()
        data = wire.frame(POST, 1 << 40, port, {"timeout_ms": 1000}, {"text": "split", "list": [1, 2.5]})
        for cut in range(1, len(data)):
            # The request's result shows that the daemon has read the first part, which came in one write.
            sender.write(wire.frame(REQUEST, 7, "sync", None) + data[:cut])
            sender.value(7)
            sender.write(data[cut:])
            sender.value(1 << 40)
            self.assertEqual(receiver.receive().message, {"text": "split", "list": [1, 2.5]})

    def test_a_stream_cut_at_random_places_arrives_whole_and_in_order(self):
        (receiver, port), sender = self.holder(), self.connect()
        chance = random.Random(1)
        messages = [chance.randbytes(chance.choice([0, 9, 300, 4090, 70_000])) for _ in range(150)]
        stream = memoryview(b"".join(wire.frame(POST, 0, port, None, message) for message in messages))
        while stream:
            size = chance.choice([1, 3, 100, 5000, 100_000])
            sender.write(stream[:size])
            stream = stream[size:]
        self.assertTrue([receiver.receive().message for _ in messages] == messages)

    def test_half_a_frame_holds_up_no_other_client(self):
        self.start_daemon(workers=1)
        for _ in range(4):
            self.connect().write(wire.frame(POST, 1, "name", None, bytes(1000))[:500])
        self.assertIsNone(self.connect().request("sync"))

    def test_any_valid_encoding_of_the_envelope_is_accepted(self):
        client, port = self.holder("wide")

        def str32(text):
            return b"\xdb" + struct.pack(">I", len(text)) + text

        def int64(number):
            return b"\xd3" + struct.pack(">q", number)

        options = b"\xdf\0\0\0\1" + str32(b"timeout_ms") + int64(-1)
        for header in (b"\xdc\0\5", b"\xdd\0\0\0\5"):
            for to in (str32(b"wide"), int64(port), b"\xc9\0\0\0\x08\x01" + struct.pack(">Q", port)):
                client.write(wire.with_length(header + int64(POST) + int64(99) + to + options + b"\x2a"))
                client.value(99)
                self.assertEqual(client.receive().message, 42)
        client.send(Raw(int64(REQUEST)), 99, Raw(str32(b"lookup")),
                    Raw(b"\xde\0\1" + str32(b"name") + str32(b"wide")))
        self.assertEqual(client.value(99), port)

    def test_ids_use_all_64_bits(self):
        client, port = self.holder()
        for id in (1 << 32, 1 << 63, (1 << 64) - 1):
            client.send(REQUEST, id, "sync", None)
            self.assertEqual(client.result(id), (id, None, None))
            client.send(CALL, id, port, None, None)
            client.reply(client.receive(), "done")
            self.assertEqual(client.result(id), (id, None, "done"))

    def test_a_delivery_names_its_port_its_sender_and_the_name_addressed(self):
        (receiver, port), sender = self.holder("inbox"), self.connect()
        identity = [sender.hello["id"], os.geteuid(), os.getpid()]
        for to, info in (("inbox", {"name": "inbox"}), (port, None), (wire.port_value(port), None)):
            sender.post(to, "text")
            self.assertEqual(receiver.receive(), (port, 0, identity, info, "text"))

    def test_a_post_with_id_0_reports_only_a_refusal_and_gives_its_ordinal(self):
        client, port = self.holder()
        client.post(port, "first")
        client.send(POST, 0, port, None, "second")
        client.start_call("nobody", "a call does not count")
        client.send(POST, 0, "nobody", None, "third")
        client.send(POST, 0, port, None, Raw(b"\xc1"))
        client.send(POST, 0, port, {"colour": 1}, "fifth")
        client.send(POST, 0, port, None, "sixth")
        client.request("sync")
        self.assertEqual([(result.code, result.value) for result in client.results[0]],
                         [("not_found", 3), ("invalid", 4), ("invalid", 5)])


class BadFrames(ProtocolTest):
    def assert_invalid(self, client, kind, *rest):
        with self.subTest(kind=kind, rest=rest):
            id = client.new_id()
            client.send(kind, id, *rest)
            with self.refused("invalid") as error:
                client.value(id)
            self.assertNotIn("fatal", error)

    def test_a_bad_request_is_invalid_and_the_connection_stays(self):
        client = self.connect()
        for rest in ([], ["open"], ["open", None, None], [5, None], [None, None], ["", None], ["open", []],
                     ["open", "label"], ["open", {1: 2}], ["open", {"label": 5}], ["open\0", None],
                     ["open", Raw(b"\x81\xa5label")], ["open", Raw(b"\x80\x00")], ["close", None],
                     ["open", Raw(b"\x81\xa5label\xa1\xff")], [Raw(b"\xa1\xff"), None],
                     ["close", {"port": "x"}], ["close", {"port": -1}], ["close", {"port": 1.0}],
                     ["close", {"port": wire.capability_value(1)}], ["throttle", {"on": 1}],
                     ["lookup", {"name": "a", "wait_ms": -2}], ["lookup", {"name": b"a"}]):
            self.assert_invalid(client, REQUEST, *rest)
        self.assertIsNone(client.request("sync"))

    def test_a_bad_post_or_call_is_invalid_and_the_connection_stays(self):
        client, port = self.holder()
        for kind in (POST, CALL):
            for rest in ([], [port], [port, None], [port, None, 1, 2], [None, None, 1], [1.5, None, 1],
                         [-1, None, 1], [[port], None, 1], [wire.capability_value(port), None, 1],
                         [port, [], 1], [port, {"timeout_ms": "1s"}, 1], [port, {"timeout_ms": -2}, 1],
                         [port, {"optional": 1}, 1], [port, {"bounce": "name"}, 1], [port, {1: 1}, 1]):
                self.assert_invalid(client, kind, *rest)
        self.assertEqual(self.drain(client), [])

    def test_an_unknown_method_param_or_option_is_refused_by_name(self):
        client, port = self.holder()
        with self.refused("invalid", "levitate"):
            client.request("levitate")
        with self.refused("invalid", "colour"):
            client.request("open", colour="red")
        for send in (client.post, client.call):
            with self.refused("invalid", "urgent"):
                send(port, 1, urgent=True)

    def test_a_missing_param_is_named(self):
        with self.refused("invalid", "port"):
            self.connect().request("register", name="lonely")

    def test_a_nil_param_counts_as_absent(self):
        client = self.connect()
        self.assertGreater(client.request("open", label=None), 0)
        with self.refused("not_found"):
            client.request("lookup", name="nobody", wait_ms=None)
        with self.refused("invalid", "name"):
            client.request("lookup", name=None)

    def test_a_frame_whose_kind_and_id_cannot_be_read_is_fatal(self):
        for body in (b"", b"\xc1", b"\x01", b"\x80", b"\x90", b"\x91\x01", b"\x94\x01", b"\x94\x01\xcf\0",
                     wire.encode(["1", 1, "sync", None]), wire.encode([REQUEST, "1", "sync", None]),
                     wire.encode([REQUEST, -1, "sync", None]), wire.encode([REQUEST, 1.0, "sync", None])):
            with self.subTest(body):
                client = self.connect()
                client.write(wire.with_length(body))
                self.assert_fatal(client, "invalid")

    def test_a_length_past_the_limit_is_fatal_before_its_bytes_arrive(self):
        self.start_daemon(message_size="16KiB")
        for length in (20 * KIB + 1, 0xffffffff):
            client = self.connect()
            client.write(struct.pack(">I", length))
            self.assert_fatal(client, "too_large", "message_size")

    def test_a_length_just_inside_the_limit_costs_only_that_message(self):
        self.start_daemon(message_size="16KiB")
        client, _ = self.holder("a")
        overhead = len(wire.frame(POST, 9, "a", None, bytes(KIB))) - KIB - 4
        client.send(POST, 9, "a", None, bytes(20 * KIB - overhead))
        self.assertEqual(client.result(9).code, "too_large")
        self.assertIsNone(client.request("sync"))

    def test_frames_ahead_of_a_fatal_one_count_and_those_behind_it_do_not(self):
        (receiver, port), sender = self.holder(), self.connect()
        sender.write(wire.frame(POST, 0, port, None, "ahead") + wire.with_length(b"\xc1")
                     + wire.frame(POST, 0, port, None, "behind"))
        self.assert_fatal(sender, "invalid")
        self.assertEqual(self.drain(receiver), ["ahead"])

    def test_damaged_frames_never_stop_the_daemon(self):
        bystander, port = self.holder("bystander")
        chance = random.Random(2)
        good = [wire.encode(frame) for frame in (
            [REQUEST, 1, "register", {"name": "abc", "port": wire.port_value(port), "kind": "single"}],
            [REQUEST, 1, "watch", {"port": port, "listener": 5}], [REQUEST, 1, "ports", {"cursor": 3}],
            [RESULT, 1, {"message": "no", "data": [1]}, None],
            [POST, 1, "nobody", {"timeout_ms": 0, "optional": True}, {"a": [1.5, b"x", "é"]}],
            [CALL, 1, 12345, {"timeout_ms": 1}, [[[]]]])]
        for _ in range(100):
            client = self.connect()
            bodies = [bytearray(chance.choice(good)) for _ in range(30)]
            for body in bodies:
                body[chance.randrange(3, len(body))] = chance.randrange(256)
                del body[chance.randrange(3, 2 * len(body)):]
            client.write(b"".join(map(wire.with_length, bodies)) + wire.with_length(b""))
            self.assert_fatal(client, "invalid")
            client.close()
        self.assertEqual(bystander.request("lookup", name="bystander"), port)
