"""Methods, streams and cancellation between nodes. The services are on the node b, and the callers on a."""

import json
import signal

import msgpack
import pytest

import nats_server
import wire
from cluster_case import ClusterTest, frozen
from descriptor_case import DescriptorClient, Pipe
from impostor import Impostor
from service_case import LIGHTS

QUARTER = bytes(wire.STREAM_WINDOW // 4 - wire.PART_OVERHEAD - 5)  # four of these fill the window exactly
POST, CALL, OUTCOME, REPLY, FAILURE, PORT = 1, 2, 6, 8, 9, 10
CALL_FOR_PARTS, BEGIN, PART, READ, CANCEL = range(19, 24)


class TwoNodes(ClusterTest):
    def start(self, **options):
        self.a, self.b = self.start_two(**options)
        self.service, self.caller = self.b.serving("lights", interface=LIGHTS), self.a.connect()

    def open_stream(self, **options):
        id = self.caller.start_call("lights@b", {"to": 1}, method="count", stream=True, **options)
        return id, self.service.receive()

    def round_trip(self):
        """Returns when b has handled all that the caller has sent, and the service has heard of it."""
        id = self.caller.start_call("lights@b", None, method="get_all")
        self.service.reply(self.service.receive(), None)
        self.caller.value(id)

    def assert_ends_once(self, id, code, *words):
        with self.refused(code, *words):
            self.caller.value(id)
        self.caller.request("status")
        self.assertNotIn(id, self.caller.results)


class Methods(TwoNodes):
    def test_a_method_and_the_name_of_a_failure_cross(self):
        self.start()
        port = self.caller.request("lookup", name="lights@b")
        for to in "lights@b", port:
            self.caller.post(to, {"room": "hall"}, method="get")
            self.assertEqual(self.service.receive().info["method"], "get")
            id = self.caller.start_call(to, {"room": "attic"}, method="set", stream=True)
            call = self.service.receive()
            self.assertEqual((call.info["method"], call.message), ("set", {"room": "attic"}))
            self.assertNotIn("stream", call.info)
            self.service.reply(call, None, {"message": "no attic", "name": "NoSuchRoom", "data": [1]})
            with self.refused("failed", "no attic") as error:
                self.caller.value(id)
            self.assertEqual((error["name"], error["data"]), ("NoSuchRoom", [1]))

    def test_what_does_not_match_is_invalid_and_is_never_delivered(self):
        self.start()
        plain, bounce = self.b.serving("plain"), self.caller.open()
        for to, method, params, words in [
            ("lights@b", "sett", {}, 'did you mean "set"?'),
            ("lights@b", "set", {"room": 1}, "must be a string"),
            ("lights@b", None, {}, "must name a method"),
            ("lights@b", "count", {"to": 1}, "streams its reply"),
            ("plain@b", "set", {}, "has no interface"),
        ]:
            with self.refused("invalid", 'on node "b"', words) as error:
                self.caller.call(to, params, method=method)
            self.assertIs(error["delivered"], False)
            self.caller.post(to, params, method=method, bounce=bounce)
            self.assertEqual(self.caller.receive().message["reason"], "invalid")
        self.assertEqual(self.a.sees("b")["lost"], 5)
        self.caller.post("lights@b", None, method="get_all")
        self.caller.post("plain@b", "the first")
        self.assertEqual((self.service.receive().info["method"], plain.receive().message),
                         ("get_all", "the first"))

    def test_describe_reaches_what_a_call_would(self):
        self.start(export=["lights", "plain"])
        self.b.serving("plain")
        self.b.serving("hidden", interface=LIGHTS)
        local = self.b.observer.request("describe", name="lights")
        self.assertEqual(set(local["methods"]), set(LIGHTS["methods"]))
        port = self.caller.request("lookup", name="lights@b")
        self.assertEqual([self.caller.request("describe", **address)
                          for address in ({"name": "lights@b"}, {"port": port}, {"name": "plain@b"})],
                         [local, local, None])
        with self.refused("not_found", "not exported"):
            self.caller.request("describe", name="hidden@b")

    def test_a_plain_nats_client_gets_the_name_of_a_failure(self):
        a, = self.join(self.start_node("a"))
        plain, nats = a.serving("plain"), nats_server.Client(self.nats)
        nats.subscribe("_INBOX.1")
        nats.publish("isoport.name.a.json.plain", b"1", reply="_INBOX.1")
        plain.reply(plain.receive(), None, {"message": "no", "name": "Refused"})
        self.assertEqual(json.loads(nats.receive().data),
                         {"error": {"code": "failed", "message": "no", "name": "Refused"}})


class Streams(TwoNodes):
    @pytest.mark.asan
    def test_parts_come_in_order_with_their_ports_and_then_the_result(self):
        self.start()
        id, call = self.open_stream()
        self.assertIs(call.info["stream"], True)
        port = self.service.open()
        parts = [wire.port_value(port), None, bytes(300_000), *range(2000)]
        self.service.write(b"".join(wire.frame(wire.PART, call.call, part) for part in parts))
        self.service.reply(call, "done")
        self.assertEqual(self.caller.value(id), "done")
        self.assertEqual(list(self.caller.parts[id]), parts)
        self.caller.post(port, "by the port in a part")
        self.assertEqual(self.service.receive().message, "by the port in a part")

    def test_one_window_spans_both_nodes_and_holds_back_no_other_stream(self):
        self.start()
        (slow, slow_call), (fast, fast_call) = self.open_stream(), self.open_stream()
        for _ in range(4):
            self.service.send(wire.PART, slow_call.call, QUARTER)
            self.caller.next_part(slow)
        large = bytes(3 << 20)
        for count in 1, 2:
            self.service.send(wire.PART, fast_call.call, large)
            self.assertEqual(self.caller.next_part(fast), large)
            self.caller.send(wire.READ, fast, wire.part_cost(large))
            self.service.read_frame()
            self.assertEqual(self.service.read_costs, {fast_call.call: count * wire.part_cost(large)})
        self.caller.send(wire.READ, slow, wire.part_cost(QUARTER))
        self.service.read_frame()
        self.assertEqual(self.service.read_costs[slow_call.call], wire.STREAM_WINDOW // 4)
        self.service.send(wire.PART, slow_call.call, QUARTER)
        self.service.send(wire.PART, slow_call.call, None)
        self.assert_ends_once(slow, "failed", "1048576 bytes unread")
        self.assertEqual(list(self.caller.parts[slow]), [QUARTER])

    def test_a_reply_does_not_wait_for_the_parts_of_many_streams(self):
        self.start()
        streams = [self.open_stream() for _ in range(24)]
        other = self.caller.start_call("lights@b", None, method="get_all", timeout_ms=wire.FOREVER)
        other_call = self.service.receive()
        with frozen(self.a.daemon):
            for _, call in streams:
                self.service.write(wire.frame(wire.PART, call.call, QUARTER) * 4)
                self.service.reply(call, "done")
            self.service.reply(other_call, None)
            self.service.request("status")
        self.caller.value(other)
        self.assertLessEqual(sum(map(len, self.caller.parts.values())), 16, "of 96 parts")
        self.assertEqual([(self.caller.value(id), len(self.caller.parts[id])) for id, _ in streams],
                         [("done", 4)] * 24)

    def test_a_stream_loses_the_default_timeout_on_both_nodes_but_not_its_own(self):
        self.start(limits={"call_timeout": "700ms"})
        plain = self.b.serving("plain")
        declared, declared_call = self.open_stream()
        begun = self.caller.start_call("plain@b", None, stream=True)
        begun_call = plain.receive()
        plain.send(wire.BEGIN, begun_call.call)
        timed, timed_call = self.open_stream(timeout_ms=700)
        ordinary = self.caller.start_call("lights@b", None, method="get_all", stream=True)
        for id, call in (ordinary, self.service.receive()), (timed, timed_call):
            self.assert_ends_once(id, "timeout")
            self.service.wait_for_cancel(call)
        self.service.reply(declared_call, 1)
        plain.reply(begun_call, 2)
        self.assertEqual([self.caller.value(declared), self.caller.value(begun)], [1, 2])

    def test_a_part_that_the_readers_node_refuses_ends_the_stream_on_both(self):
        self.a, self.b = self.join(self.start_node("a", limits={"message_size": 4096}), self.start_node("b"))
        self.service, self.caller = self.b.serving("lights", interface=LIGHTS), self.a.connect()
        id, call = self.open_stream()
        for part in 1, bytes(200_000), 2:
            self.service.send(wire.PART, call.call, part)
        self.service.wait_for_cancel(call)
        self.assert_ends_once(id, "too_large", 'a part from node "b"', "message_size")
        self.assertEqual(list(self.caller.parts[id]), [1])


class Descriptors(ClusterTest):
    def test_none_crosses_in_a_message_a_reply_an_error_or_a_part(self):
        a, b = self.start_two()
        caller, callee = (DescriptorClient(node.path, descriptors=True) for node in (a, b))
        pipe = Pipe()
        for each in caller, callee, pipe:
            self.addCleanup(each.close)
        callee.open("files")
        for send in caller.post, caller.call:
            with self.refused("invalid", "descriptor", "another node"):
                send("files@b", pipe.end)
        for answer in [
            lambda call: callee.reply(call, [pipe.end]),
            lambda call: callee.reply(call, None, {"message": "no", "data": pipe.end}),
            lambda call: callee.send(wire.PART, call.call, pipe.end),
        ]:
            id = caller.start_call("files@b", None, stream=True)
            answer(callee.receive())
            with self.refused("invalid", "descriptor", "another node"):
                caller.value(id)
            self.assertFalse(caller.parts[id])
        self.assertEqual(pipe.read_to_end(), b"")


class Ends(TwoNodes):
    @pytest.mark.asan
    def test_the_callee_hears_when_the_caller_cancels_or_goes_and_both_nodes_forget_the_call(self):
        self.start(limits={"requests": 8})
        for _ in range(20):
            id, call = self.open_stream()
            self.caller.send(wire.CANCEL, id)
            self.service.wait_for_cancel(call)
            self.service.send(wire.PART, call.call, "late")
            self.service.reply(call, "late")
            self.assert_ends_once(id, "closed", "cancelled")
            self.assertFalse(self.caller.parts[id])
        self.caller.start_call("lights@b", None, method="get_all", timeout_ms=wire.FOREVER)
        call = self.service.receive()
        self.caller.close()
        self.service.wait_for_cancel(call)

    @pytest.mark.asan
    def test_a_call_that_is_cancelled_while_it_waits_over_there_is_never_delivered(self):
        self.start(limits={"mailbox_size": 1 << 16, "message_size": 1 << 14})
        slow = self.b.serving("slow")
        slow.request("throttle", on=True)
        queued = self.caller.start_call("slow@b", "queued", stream=True)
        self.round_trip()
        accepted = 0
        while not self.b.observer.result(self.b.observer.start_post("slow", bytes(900), timeout_ms=0)).error:
            accepted += 1
        blocked = self.caller.start_call("slow@b", bytes(2000), stream=True)
        self.round_trip()
        self.assertGreater(self.a.sees("b")["unconfirmed_bytes"], 2000)
        for id in queued, blocked:
            self.caller.send(wire.CANCEL, id)
            self.assert_ends_once(id, "closed")
        self.a.wait_to_see("b", unconfirmed_bytes=0)
        slow.request("throttle", on=False)
        self.caller.post("slow@b", "last")
        self.assertEqual(self.take(slow, accepted + 1), [bytes(900)] * accepted + ["last"])

    @pytest.mark.asan
    def test_a_stream_ends_on_both_nodes_when_nats_goes_for_too_long(self):
        self.start(timeout="1500ms")
        id, call = self.open_stream()
        self.service.send(wire.PART, call.call, 1)
        self.assertEqual(self.caller.next_part(id), 1)
        self.nats.process.kill()
        self.service.write(wire.frame(wire.PART, call.call, QUARTER) * 3)
        self.service.wait_for_cancel(call)
        self.a.wait_to_see("b", state="down")
        self.nats.start()
        self.join(self.a, self.b)
        self.service.reply(call, "late")
        self.round_trip()
        self.assert_ends_once(id, "unreachable")
        self.assertFalse(self.caller.parts[id])

    def test_a_short_outage_loses_and_repeats_no_part(self):
        self.start()
        id, call = self.open_stream()
        self.service.write(b"".join(wire.frame(wire.PART, call.call, part) for part in range(500)))
        self.nats.process.kill()
        self.service.write(b"".join(wire.frame(wire.PART, call.call, part) for part in range(500, 1000)))
        self.service.reply(call, "done")
        self.nats.start()
        self.assertEqual((self.caller.value(id), list(self.caller.parts[id])), ("done", list(range(1000))))

    def test_the_stop_of_the_callees_daemon_ends_a_stream_after_its_parts(self):
        self.start(limits={"stop_timeout": "1h"})
        id, call = self.open_stream()
        self.service.write(wire.frame(wire.PART, call.call, QUARTER) * 4)
        self.service.request("status")
        self.b.daemon.send_signal(signal.SIGTERM)
        self.service.wait_for_cancel(call)
        self.service.close()
        self.assertEqual(self.b.daemon.wait(), 0)
        self.assert_ends_once(id, "closed", "the daemon is stopping")
        self.assertEqual(list(self.caller.parts[id]), [QUARTER] * 4)

    def test_the_stop_of_the_readers_daemon_ends_a_stream_on_both_nodes(self):
        self.start(limits={"stop_timeout": "1h"})
        id, call = self.open_stream()
        self.service.send(wire.PART, call.call, 1)
        self.caller.next_part(id)
        self.a.daemon.send_signal(signal.SIGTERM)
        with self.refused("closed", "the daemon is stopping"):
            self.caller.value(id)
        self.service.wait_for_cancel(call)
        self.assertEqual(self.a.daemon.wait(), 0)


class FaultyNode(ClusterTest):
    """The test plays the node x."""

    def setUp(self):
        super().setUp()
        self.a, = self.join(self.start_node("a", export=["lights"]))
        self.x = Impostor(self)
        self.x.send(b"")
        self.a.wait_to_see("x", state="up")

    def next_record(self, *kinds):
        while (record := self.x.receive_record())[0] not in kinds:
            pass
        return record

    def test_its_methods_are_checked_as_a_clients_are(self):
        service, hidden = (self.a.serving(name, interface=LIGHTS) for name in ("lights", "hidden"))
        for serial, (kind, port, name, method, words) in enumerate([
            (CALL, 0, "lights", "get all", "cannot be the name of a method"),
            (CALL, 0, "lights", "é" * 200, "cannot be the name of a method"),
            (POST, 0, "lights", "(describe)", "cannot be the name of a method"),
            (CALL, hidden.port, "", "(describe)", "never existed"),
            (CALL_FOR_PARTS, 0, "hidden", "get_all", "not exported"),
        ], 1):
            self.x.send_record(kind, serial, port, name, 0, 0, None, identifier=method)
            record = self.next_record(FAILURE, OUTCOME, REPLY)
            self.assertEqual(record[1], serial)
            self.assertIn(words, record[3])
        for _ in range(2):
            self.x.send_record(CALL, 9, 0, "lights", 0, 0, None, identifier="get_all")
        self.assertIn("is open already", self.next_record(FAILURE)[3])
        self.x.send_record(READ, 9, 0, "", 1, 0)
        self.x.send_record(CANCEL, 9, 0, "", 0, 0)
        service.wait_for_cancel(service.receive())
        self.assertFalse(service.deliveries)

    def test_a_bad_part_or_name_ends_only_its_call(self):
        caller = self.a.connect()
        self.x.send_record(PORT, 0, 900, "x", 0, 0)
        self.a.wait_to_see("x", ports=1)
        for stream, parts, good, words in [
            (False, [1], 0, "must call it as one"),
            (True, [1, msgpack.ExtType(96, bytes(8)), 2], 1, "reserved"),
            (True, [QUARTER] * 5, 4, "1048576 bytes unread"),
        ]:
            id = caller.start_call(900, None, stream=stream)
            serial = self.next_record(CALL_FOR_PARTS if stream else CALL)[1]
            for part in parts:
                self.x.send_record(PART, serial, 0, "", 0, 0, part)
            self.assertEqual(self.next_record(CANCEL)[1], serial)
            with self.refused("invalid", 'a part from node "x"', words):
                caller.value(id)
            self.assertEqual(list(caller.parts[id]), parts[:good])
        id = caller.start_call(900, None)
        self.x.send_record(FAILURE, self.next_record(CALL)[1], 0, "no", 1, 10, identifier="two words")
        with self.refused("invalid", "cannot be the name of a failure"):
            caller.value(id)
        self.assertEqual(self.a.sees("x")["state"], "up")
