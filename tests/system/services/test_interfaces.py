"""Interfaces, and the check of each message against them."""

import unittest

import msgpack

import wire
from harness import SANITIZED
from service_case import LIGHTS, ServiceTest

GOOD_VALUES = {"boolean": [False], "integer": [-1, 2**63 - 1], "number": [1, 1.5], "string": [""],
               "bytes": [b"", bytes(100_000)], "array": [[1, [2]], [], {}], "map": [{"a": {"b": 1}}, {}, []],
               "port": [wire.port_value(7)]}


class Methods(ServiceTest):
    def test_the_method_travels_beside_the_message_by_name_and_by_port_id(self):
        service, caller = self.service(), self.connect()
        id = caller.start_call("lights", {"room": "hall"}, method="set")
        call = service.receive()
        self.assertEqual((call.info, call.message), ({"name": "lights", "method": "set"}, {"room": "hall"}))
        service.reply(call, 100)
        self.assertEqual(caller.value(id), 100)
        caller.post(service.port, None, method="get_all")
        caller.post("lights", [], method="get_all")
        self.assertEqual([service.receive().info for _ in range(2)],
                         [{"method": "get_all"}, {"method": "get_all", "name": "lights"}])

    def test_a_message_that_does_not_match_is_refused_with_a_suggestion_and_never_delivered(self):
        service, caller = self.service(), self.connect()
        twice = wire.Raw(b"\x82" + 2 * (msgpack.packb("room") + msgpack.packb("hall")))
        for method, params, words in [
            ("sett", {}, ['no method "sett"', 'did you mean "set"?']),
            ("explode", {}, ["it has count, get, get_all, set"]),
            (None, {}, ["must name a method", "count, get"]),
            ("", {}, ["cannot be the name of a method"]),
            ("(describe)", {}, ["cannot be the name of a method"]),
            ("x" * 129, {}, ["cannot be the name of a method"]),
            ("set", {"rom": "hall"}, ['no param "rom"', 'did you mean "room"?']),
            ("get_all", {"room": "hall"}, ['no param "room"', "it has none"]),
            ("set", {"level": 1}, ['needs the param "room" (string)']),
            ("set", {"room": None}, ['needs the param "room"']),
            ("set", None, ['needs the param "room"']),
            ("set", {"room": "hall", "level": 1.0}, ['"level"', "must be an integer, not a float"]),
            ("set", {"room": "hall", "level": 2**63}, ["not an unsigned integer from 2^63 up"]),
            ("set", ["hall"], ["takes a map of params by name, not an array"]),
            ("set", {1: 2}, ["strings as their keys"]),
            ("set", twice, ["given twice"]),
            ("count", {"to": 1}, ["streams its reply"]),
        ]:
            for send in (caller.call, caller.post):
                for to in ("lights", service.port):
                    with self.subTest(method=method, params=params), self.refused("invalid", *words):
                        send(to, params, method=method)
        caller.post("lights", {"room": "hall", "level": None}, method="set")
        self.assertEqual(service.receive().message, {"room": "hall", "level": None})

    def test_each_type_takes_its_own_values_and_no_others(self):
        types = [*GOOD_VALUES, "descriptor", "any"]
        self.service("types", {"methods": {each: {"params": {"v": each, "w": "any?"}} for each in types}})
        caller = self.connect()
        for wanted in types:
            for value in sum(GOOD_VALUES.values(), [msgpack.ExtType(5, b"x"), wire.capability_value(1)]):
                is_good = wanted == "any" or any(msgpack.packb(value) == msgpack.packb(good)
                                                 for good in GOOD_VALUES.get(wanted, []))
                is_good |= wanted in ("integer", "number") and type(value) is int
                result = caller.result(caller.start_post("types", {"v": value, "w": 1}, method=wanted))
                self.assertEqual(result.code, None if is_good else "invalid", (wanted, repr(value)[:20]))

    def test_only_a_port_with_an_interface_takes_a_method(self):
        plain, _ = self.holder("plain")
        plain.request("register", name="news", port=plain.open(), kind="topic")
        plain.request("register", name="*", port=plain.open(), kind="topic")
        plain.request("register", name="pool", port=plain.open(), kind="pool")
        plain.request("queue_create", name="work")
        caller = self.connect()
        for name in ("plain", "news", "pool", "work"):
            with self.refused("invalid", f'"{name}" has no interface'):
                caller.post(name, None, method="get")
            self.assertIsNone(caller.request("describe", name=name))
        with self.refused("invalid", "publish cannot name a method"):
            caller.post("news", None, method="get", publish=True)
        caller.post("absent", None, method="get", optional=True)
        self.assertEqual(self.drain(plain), [])

    def test_a_failure_keeps_its_name_and_the_code_failed(self):
        service, caller = self.service(), self.connect()
        for name, wanted in (("NoSuchRoom", "NoSuchRoom"), ("no such\nroom", None)):
            id = caller.start_call("lights", {"room": "x"}, method="set")
            service.reply(service.receive(), None, {"name": name, "message": "there is no room x"})
            error = caller.result(id).error
            self.assertEqual((error["code"], error.get("name")), ("failed", wanted))
            self.assertIn("no room x" if wanted else "cannot be the name of a failure", error["message"])

    def test_a_pool_is_checked_by_its_newest_member_and_then_by_the_one_that_takes_the_message(self):
        old = self.service(interface={"methods": {"get": {}}}, kind="pool")
        caller = self.connect()
        with self.refused("invalid", 'no method "get_all"'):
            caller.post("lights", None, method="get_all")
        new = self.service(kind="pool")
        self.assertIn("count", caller.request("describe", name="lights")["methods"])
        with self.refused("invalid", 'no method "get_all"') as error:
            caller.call("lights", None, method="get_all")
        self.assertIs(error["delivered"], False)
        caller.start_call("lights", None, method="get_all")
        self.assertEqual(new.receive().info["method"], "get_all")
        self.disconnect(new)
        self.assertEqual(caller.request("describe", name="lights"), {"methods": {"get": {}}})
        self.assertEqual(self.drain(old), [])

    def test_messages_that_waited_before_the_port_had_its_interface_are_checked(self):
        service, port = self.throttled()
        caller = self.connect()
        bounce = caller.open()
        caller.post(port, 1, bounce=bounce)
        service.request("register", name="lights", port=port, interface=LIGHTS)
        self.assertEqual(self.drain(service), [])
        self.assertEqual(caller.receive().message,
                         {"to": wire.port_value(port), "reason": "invalid", "delivered": False, "message": 1})

    def test_the_daemons_notifications_reach_a_port_with_an_interface(self):
        service, (other, port) = self.service(), self.holder()
        service.request("watch", port=port, listener=service.port)
        other.close()
        self.assertEqual(service.receive().message["reason"], "disconnected")


class Registering(ServiceTest):
    def test_describe_gives_the_interface_sorted_and_without_empty_keys_even_while_the_port_is_busy(self):
        service, caller = self.service(), self.connect()
        service.request("throttle", on=True)
        described = caller.request("describe", name="lights")
        self.assertEqual(described, LIGHTS)
        self.assertEqual((list(described["methods"]), list(described["methods"]["set"]["params"])),
                         (["count", "get", "get_all", "set"], ["level", "room"]))
        self.assertEqual(caller.request("describe", port=service.port), LIGHTS)
        self.service("bare", {"description": None, "methods": {
            "a": [], "b": {"params": [], "errors": {}, "streams": False, "description": ""}}})
        self.assertEqual(caller.request("describe", name="bare"), {"methods": {"a": {}, "b": {}}})
        with self.refused("not_found"):
            caller.request("describe", name="absent")

    def test_a_malformed_interface_is_refused_with_its_cause_and_changes_nothing(self):
        client, port = self.holder()
        for interface, words in [
            (7, "must be a map"), ({}, "at least one method"), ({"method": {}}, 'nearest is "methods"'),
            ({"methods": ["a"]}, "methods in a map"), ({"methods": {"a b": {}}}, "name of a method"),
            ({"methods": {"a": 1}}, 'method "a" must be a map'),
            ({"methods": {"a": {"parms": {}}}}, 'nearest is "params"'),
            ({"methods": {"a": {"params": {"x": "int"}}}}, 'unknown type "int" for the param "x"'),
            ({"methods": {"a": {"params": {"x": 1}}}}, "unknown type"),
            ({"methods": {"a": {"returns": "??"}}}, "unknown type"),
            ({"methods": {"a": {"errors": "E"}}}, "array of names"),
            ({"methods": {"a": {"errors": ["no!"]}}}, "name of a failure"),
            ({"methods": {"a": {"streams": 1}}}, "true or false"),
            ({"methods": {"a": {"description": 1}}}, "description"),
            ({"methods": {"a": {"params": {f"p{n}": "any" for n in range(65)}}}}, "more than 64 params"),
            ({"methods": {f"m{n}": {} for n in range(1025)}}, "more than 1024 methods"),
            ({"methods": {"a": {"description": "x" * (256 << 10)}}}, "larger than"),
        ]:
            with self.subTest(words), self.refused("invalid", words):
                client.request("register", name="lights", port=port, interface=interface)
        self.holder("taken")
        with self.refused("exists"):
            client.request("register", name="taken", port=port, interface=LIGHTS)
        self.assertIsNone(client.request("describe", port=port))

    def test_the_largest_interface_finds_every_method_and_param(self):
        params = {f"p{n}": "integer" for n in range(64)}
        methods = {f"m{n}": {} for n in range(1023)}
        self.service("large", {"methods": {**methods, "wide": {"params": params}}})
        caller = self.connect()
        for id in [caller.start_post("large", None, method=each) for each in methods]:
            caller.value(id)
        caller.post("large", dict.fromkeys(params, 1), method="wide")
        with self.refused("invalid", 'needs the param "p9"'):
            caller.post("large", {**dict.fromkeys(params, 1), "p9": None}, method="wide")
        with self.refused("invalid", "it has m0, m1, m10", " and more"):
            caller.post("large", None, method="something_else")

    def test_a_port_has_one_interface_and_joins_no_topic_or_queue(self):
        service = self.service()
        service.request("queue_create", name="work")
        service.request("register", name="lamps", port=service.port, interface=LIGHTS)
        with self.refused("invalid", "another interface"):
            service.request("register", name="x", port=service.port, interface={"methods": {"a": {}}})
        for name, kind in (("news", "topic"), ("work", "pool")):
            with self.refused("invalid", f'"{name}", whose messages have no methods'):
                service.request("register", name=name, port=service.port, kind=kind)
            port = service.open()
            service.request("register", name=name, port=port, kind=kind)
            with self.refused("invalid", f'"{name}", whose messages have no methods'):
                service.request("register", name="x", port=port, interface=LIGHTS)

    @unittest.skipIf(SANITIZED, "a sanitizer holds freed memory back")
    def test_senders_do_not_keep_the_interfaces_of_closed_ports_in_memory(self):
        params = {first + second: "any" for first in "abcdefgh" for second in "abcdefgh"}
        large = {"methods": {f"m{number}": {"params": params} for number in range(500)}}  # about 1 MiB
        service = self.connect()
        resident = self.daemon.resident_bytes()
        for _ in range(20):
            port = service.open()
            service.request("register", name="large", port=port, interface=large)
            with self.refused("invalid", "must name a method"):
                self.connect().post(port, None)
            service.request("close", port=port)
        self.assertLess(self.daemon.resident_bytes(), resident + (10 << 20))
