"""What a message may hold, and that it arrives as it was sent."""

import math

from msgpack import ExtType, Timestamp
import pytest

import wire
from protocol_case import ECHO, ProtocolTest
from wire import Raw

pytestmark = [pytest.mark.asan, pytest.mark.transport]

VALUES = [None, True, False, 0, 1.0, -0.0, 0.1 + 0.2, math.nan, math.inf, 2**53 + 1, -2**63, 2**64 - 1,
          "", "a\0b", "é漢🍺", b"", b"\xff\0", [], {}, [1, None, 2], [None], {"a": None}, [[], {}],
          {1: "a", 2: "b"}, wire.port_value(5), wire.capability_value(2**64 - 1), Timestamp(1, 2),
          ExtType(0, b""), ExtType(95, b"abc"), ExtType(1, b"four"), ExtType(2, bytes(16))]

MALFORMED = {
    "nothing": b"",
    "the unused byte": b"\xc1",
    "a short string": b"\xa5abc",
    "a short array": b"\x93\x01\x02",
    "a key without a value": b"\x81\xa1a",
    "a short number": b"\xcd\x01",
    "a short ext": b"\xd7\x01abc",
    "more bytes": b"\x01\x02",
    "an array that claims 4 billion": b"\xdd\xff\xff\xff\xff",
    "a map that claims 4 billion": b"\xdf\xff\xff\xff\xff",
    "a bin that claims 4 billion": b"\xc6\xff\xff\xff\xff",
    "a str that is not UTF-8": b"\xa1\xff",
    "an overlong character": b"\xa2\xc0\x80",
    "a surrogate": b"\xa3\xed\xa0\x80",
    "a key that is not UTF-8": b"\x81\xa1\xff\x01",
    "the first reserved ext": b"\xd4\x60\0",
    "the last reserved ext": b"\x91\xd4\x7f\0",
    "31 arrays": b"\x91" * 31 + b"\x01",
    "31 maps": b"\x81\x01" * 31 + b"\x01",
    "100,000 arrays": b"\x91" * 100_000 + b"\x01",
}


class Messages(ProtocolTest):
    def test_a_value_passes_between_clients_unchanged(self):
        (callee, port), caller = self.holder(), self.connect()
        for value in VALUES:
            call = caller.start_call(port, value)
            delivery = callee.receive()
            self.assert_same_value(delivery.message, value)
            callee.reply(delivery, value)
            self.assert_same_value(caller.value(call), value)

    def test_a_value_comes_back_from_lua_unchanged(self):
        client = self.connect()
        self.spawn(client, ECHO)
        for value in VALUES:
            with self.subTest(value):
                self.assert_same_value(client.call("echo", value), value)

    def test_a_message_keeps_its_very_bytes(self):
        client, port = self.holder()
        for encoding in (b"\xd3" + bytes(8), b"\xca\x3f\x80\0\0", b"\x82\x01\x01\x01\x02", b"\xd4\x80\x07"):
            client.send(wire.POST, 0, port, None, Raw(encoding))
            self.assertEqual(client.read_body()[-len(encoding):], encoding)

    def test_thirty_levels_may_nest(self):
        client, port = self.holder()
        deepest = b"\x91" * 30 + b"\x01"
        client.post(port, Raw(deepest))
        self.assertEqual(client.receive().message, wire.decode(deepest))

    def test_a_message_of_the_full_default_size_arrives(self):
        (receiver, port), sender = self.holder(), self.connect()
        message = (bytes(range(256)) * (1 << 15))[5:]
        self.assertEqual(len(wire.encode(message)), sender.hello["message_size"])
        sender.post(port, message)
        self.assertTrue(receiver.receive().message == message)

    def test_a_malformed_message_is_invalid_and_the_connection_stays(self):
        (receiver, port), sender = self.holder(), self.connect()
        for what, encoding in MALFORMED.items():
            for send in (sender.post, sender.call):
                with self.subTest(what), self.refused("invalid"):
                    send(port, Raw(encoding))
        sender.post(port, "sound")
        self.assertEqual(self.drain(receiver), ["sound"])

    def test_the_refusal_of_a_message_names_the_cause_and_the_place(self):
        client, port = self.holder()
        with self.refused("invalid", "UTF-8", "byte 2"):
            client.post(port, Raw(b"\x92\x01\xa1\xff"))
        with self.refused("invalid", "30 levels"):
            client.post(port, Raw(MALFORMED["31 arrays"]))

    def test_a_malformed_reply_ends_the_call_and_both_connections_stay(self):
        (callee, port), caller = self.holder(), self.connect()
        for what, encoding in MALFORMED.items():
            for answer in ((Raw(encoding), None), (None, Raw(b"\x82\xa7message\xa1m\xa4data" + encoding))):
                with self.subTest(what):
                    call = caller.start_call(port, None)
                    callee.reply(callee.receive(), *answer)
                    self.assertIn(caller.result(call).code, ("invalid", "failed"))
        self.assertIsNone(callee.request("sync"))

    def test_a_message_inside_a_request_is_checked_too(self):
        client = self.connect()
        for what in ("a str that is not UTF-8", "the first reserved ext", "31 arrays"):
            with self.subTest(what), self.refused("invalid"):
                params = wire.encode({"path": "/script.lua", "source": "", "message": None})
                client.send(wire.REQUEST, 9, "spawn", Raw(params[:-1] + MALFORMED[what]))
                client.value(9)
