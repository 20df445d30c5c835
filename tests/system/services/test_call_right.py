"""The access right `call`, which allows some methods of a name."""

import json

import pytest

import wire
from access_case import ALICE, BOB, AccessTest, Guest, needs_root, rule
from cluster_case import ClusterTest
from harness import ISOPORTD
from protocol_case import KIB
from service_case import LIGHTS, ServiceTest

HALL = {"room": "hall"}
GETS = {"lights": ["get*"]}


@needs_root
class CallRight(AccessTest):
    service, open_stream = ServiceTest.service, ServiceTest.open_stream

    def assert_reaches(self, guest, to, service, method="get"):
        id = guest.start_call(to, HALL, method=method)
        call = service.receive()
        self.assertEqual(call.info["method"], method)
        service.reply(call, 40)
        self.assertEqual(guest.value(id), 40)

    def assert_cannot_set(self, guest, to):
        for send in (guest.call, guest.post):
            with self.refused("denied", str(ALICE.uid), "right call", '"set"'):
                send(to, HALL, method="set")
            with self.refused("denied", "right send"):
                send(to, HALL)

    def test_it_allows_the_matching_methods_of_the_matching_names_and_describe(self):
        self.start_with(rule(ALICE, call={"light*": ["get*"], "other": ["set"]}),
                        rule(ALICE, call={"lights.2": ["set"]}), rule(BOB, send=["lights"]))
        lights, second, guest = self.service(), self.service("lights.2"), self.connect_as(ALICE)
        self.assert_reaches(guest, "lights", lights)
        self.assert_reaches(guest, "lights.2", second, "set")
        self.assert_reaches(self.connect_as(BOB), "lights", lights, "set")
        guest.post("lights", None, method="get_all")
        self.assertEqual(lights.receive().info["method"], "get_all")
        self.assertEqual(guest.request("describe", name="lights"), LIGHTS)
        with self.refused("denied", "right call", '"lamp"'):
            guest.request("describe", name="lamp")
        self.assert_cannot_set(guest, "lights")
        self.wait_for_log("denied", 'the method "set" of "lights"')

    def test_describe_by_id_needs_only_a_rule(self):
        self.start_with(rule(ALICE))
        lights, guest = self.service(), self.connect_as(ALICE)
        self.assertEqual(guest.request("describe", port=lights.port), LIGHTS)
        self.reload_with()
        with self.refused("denied", "no access rule"):
            guest.request("describe", port=lights.port)

    def test_no_other_kind_of_send_reaches_the_service(self):
        self.start_with(rule(ALICE, call=GETS))
        lights, guest = self.service(), self.connect_as(ALICE)
        for options in ({"optional": True}, {"publish": True}, {"retain": True}):
            for method in (None, "set"):
                with self.refused("denied"):
                    guest.post("lights", HALL, method=method, **options)
        for method, params in (("lookup", {}), ("lookup", {"wait_ms": 10}), ("enqueue", {"message": HALL}),
                               ("retained", {"clear": True}), ("register", {"port": guest.open()})):
            with self.refused("denied"):
                guest.request(method, name="lights", **params)
        for method in ("", "get\0set", "get set", "(describe)", "get" + "x" * 300):
            with self.refused("invalid", "cannot be the name of a method"):
                guest.post("lights", HALL, method=method)
        self.assertEqual(self.drain(lights), [])

    def test_an_allowed_method_reaches_no_plain_port_topic_or_queue(self):
        self.start_with(rule(ALICE, call={"*": ["*"]}))
        (plain, _), guest = self.holder("plain"), self.connect_as(ALICE)
        plain.request("queue_create", name="work")
        for name, kind in (("news", "topic"), ("unheld.*", "topic"), ("work", "pool")):
            plain.request("register", name=name, port=plain.open(), kind=kind)
        for name in ("plain", "news", "work", "unheld.x"):
            for options in ({}, {"optional": True}, {"publish": True}, {"retain": True}):
                wanted = "invalid"
                if name == "unheld.x" and options in ({}, {"optional": True}):
                    wanted = None if options else "not_found"
                result = guest.result(guest.start_post(name, 1, method="get", **options))
                self.assertEqual(result.code, wanted, (name, options))
                with self.refused("denied"):
                    guest.post(name, 1, **options)
        self.assertEqual(self.drain(plain), [])

    def test_a_port_id_that_was_handed_over_gives_no_further_method(self):
        self.start_with(rule(ALICE, call={"lights*": ["get*"]}, send=["alias"]))
        single, member = self.service(), self.service("lights.pool", kind="pool")
        guest, pool = self.connect_as(ALICE), self.observer.request("lookup", name="lights.pool")
        for to, service in ((single.port, single), (member.port, member), (pool, member)):
            self.assert_cannot_set(guest, to)
            self.assert_cannot_set(guest, wire.port_value(to))
            self.assert_reaches(guest, to, service)
        unrelated = self.service("heating")
        self.assert_reaches(guest, unrelated.port, unrelated, "set")
        single.request("register", name="alias", port=single.port)
        self.assert_reaches(guest, single.port, single, "set")

    def test_many_other_names_do_not_hide_the_one_that_limits_a_port(self):
        self.start_with(rule(ALICE, call=GETS))
        lights = self.service("first")
        others = [f"other{index}" for index in range(600)]
        for name in (*others[:300], "lights", *others[300:]):
            lights.request("register", name=name, port=lights.port)
        self.assert_cannot_set(self.connect_as(ALICE), lights.port)

    def test_a_provided_name_is_limited_by_name_and_by_id(self):
        self.start_with()
        self.write_file("idle.lua", 'require("isoport").port(function() end)')
        self.write_file("isoport.json", json.dumps({"isolates": {"lights": {"script": "idle.lua"}},
                                                    "access": [rule(ALICE, call=GETS, inspect=True)]}))
        self.observer.request("reload")
        self.observer.start_call("lights", HALL, method="set", timeout_ms=1)
        [timeout] = self.wait_until(lambda: [e for e in self.observer.request("events") if "port" in e], "it")
        for to in ("lights", timeout["port"]):
            self.assert_cannot_set(self.connect_as(ALICE), to)

    def test_nothing_that_the_guest_is_told_has_the_port_id(self):
        self.start_with(rule(ALICE, call=GETS, inspect=True), mailbox_size=4 * KIB, message_size=2 * KIB)
        lights, guest = self.service(), self.connect_as(ALICE)
        lights.request("throttle", on=True)
        told = [guest.result(guest.start_call("lights", HALL, method="get", timeout_ms=1))]
        waiting = [guest.start_call("lights", HALL, method="get")]
        guest.post("lights", HALL, method="get", bounce=guest.open())
        large = {"room": "x" * (KIB + 500)}
        waiting += [guest.start_post("lights", large, method="get") for _ in range(4)][2:]
        waiting.append(guest.start_call("lights", large, method="get"))
        told += [guest.rows("names"), guest.rows("ports"), guest.request("inspect", name="lights")]
        lights.request("close", port=lights.port)
        refusals = [guest.result(id) for id in waiting]
        self.assertEqual({(each.code, each.error["to"]) for each in refusals}, {("closed", "lights")})
        self.assertIn('the port that had the name "lights" is closed', refusals[1].error["message"])
        bounce = guest.receive().message
        self.assertEqual(bounce, {"to": "lights", "method": "get", "reason": "closed", "delivered": False,
                                  "message": HALL})
        told += [refusals, guest.request("events"), guest.request("metrics")]
        self.assertNotIn(str(lights.port), repr(told))

    def test_a_sender_with_send_gets_the_port_in_its_bounce(self):
        self.start_with(rule(BOB, send=["lights"]))
        lights, bob = self.service(), self.connect_as(BOB)
        lights.request("throttle", on=True)
        bob.post("lights", HALL, method="get", bounce=bob.open())
        lights.request("close", port=lights.port)
        self.assertEqual(bob.receive().message["to"], wire.port_value(lights.port))

    @pytest.mark.asan
    def test_a_reload_ends_the_streams_and_the_waiting_calls_that_it_no_longer_allows(self):
        self.start_with(rule(ALICE, send=["lights"]))
        lights, guest = self.service(), self.connect_as(ALICE)
        stream, emitting = self.open_stream(guest, lights)
        by_id = guest.start_call(lights.port, {"to": 1}, method="count", stream=True)
        emitting_by_id = lights.receive()
        running, handled = guest.start_call("lights", HALL, method="set"), lights.receive()
        lights.request("throttle", on=True)
        lost, kept = (guest.start_call("lights", HALL, method=method) for method in ("set", "get"))
        guest.request("sync")
        self.reload_with(rule(ALICE, call=GETS))
        lights.request("throttle", on=False)
        for id in (stream, by_id, lost):
            error = guest.result(id).error
            self.assertEqual((error["code"], error.get("delivered")),
                             ("denied", False if id == lost else None))
            self.assertIn("has lost the right to call the method", error["message"])
        lights.wait_for_cancel(emitting), lights.wait_for_cancel(emitting_by_id)
        call = lights.receive()
        self.assertEqual(call.info["method"], "get")
        lights.reply(call, 1), lights.reply(handled, 2)
        self.assertEqual((guest.value(kept), guest.value(running)), (1, 2))
        self.wait_for_log("ended 3 calls", ALICE.uid)

    def test_a_reload_that_changes_only_the_methods_takes_effect(self):
        self.start_with(rule(ALICE, call={"lights": ["count"]}))
        lights, guest = self.service(), self.connect_as(ALICE)
        stream, _ = self.open_stream(guest, lights)
        self.reload_with(rule(ALICE, call={"lights": ["count", "get"]}, inspect=True))
        self.assert_reaches(guest, "lights", lights)
        self.assert_pending(guest, stream)
        self.reload_with(rule(ALICE, call={"lights": ["set", "get"]}, inspect=True))
        self.assertEqual(guest.result(stream).code, "denied")


@needs_root
class TwoNodes(ClusterTest):
    assert_reaches, assert_cannot_set = CallRight.assert_reaches, CallRight.assert_cannot_set

    def start_with(self, **rights):
        self.folder.chmod(0o755)
        a, b = self.join(self.start_node("a", access=[rule(ALICE, **rights)]), self.start_node("b"))
        guest = Guest(ALICE, a.path)
        self.addCleanup(guest.close)
        return a, b, guest

    def test_no_spelling_of_a_name_and_no_id_reaches_another_method_on_either_node(self):
        a, b, guest = self.start_with(call={"lights@*": ["get*"]})
        here, there = (node.serving("lights", interface=LIGHTS) for node in (a, b))
        route = a.observer.request("lookup", name="lights@b")
        for to, service in (("lights@a", here), (here.port, here), ("lights@b", there), (route, there)):
            self.assert_cannot_set(guest, to)
            self.assert_reaches(guest, to, service)
        self.assertEqual(guest.request("describe", name="lights@b"), LIGHTS)
        for method, params in (("lookup", {}), ("enqueue", {"message": HALL})):
            with self.refused("denied"):
                guest.request(method, name="lights@b", **params)

    def test_a_local_right_covers_no_node(self):
        a, b, guest = self.start_with(call=GETS)
        for node in (a, b):
            node.serving("lights", interface=LIGHTS)
            for method in ("get", "set"):
                with self.refused("denied"):
                    guest.call(f"lights@{node.name}", HALL, method=method)

    def test_an_allowed_method_reaches_no_plain_port_topic_or_queue_on_the_other_node(self):
        _, b, guest = self.start_with(call={"*@b": ["get*"]})
        b.observer.request("queue_create", name="work")
        with self.refused("invalid", "no interface"):
            guest.post("work@b", 1, method="get")
        guest_port = guest.open()
        for name, kind in (("plain", "single"), ("news", "topic")):
            b.serving(name, kind=kind)
            guest.post(f"{name}@b", 1, method="get", bounce=guest_port)
            bounce = guest.receive().message
            self.assertEqual((bounce["to"], bounce["reason"]), (f"{name}@b", "invalid"))

    def test_a_reload_ends_a_stream_from_the_other_node_and_keeps_one_that_is_still_allowed(self):
        a, b, guest = self.start_with(call={"lights@*": ["count"]})
        here, there = (node.serving("lights", interface=LIGHTS) for node in (a, b))
        kept, lost = (guest.start_call(f"lights@{node}", {"to": 1}, method="count", stream=True)
                      for node in "ab")
        local, remote = here.receive(), there.receive()
        a.config["access"] = [rule(ALICE, call={"lights@a": ["count"]})]
        a.reload()
        self.assertEqual(guest.result(lost).code, "denied")
        there.wait_for_cancel(remote)
        here.reply(local, 1)
        self.assertEqual(guest.value(kept), 1)


class Configuration(AccessTest):
    def test_a_mistake_in_call_is_explained(self):
        for call, words in ((["lights"], 'expected the methods for each name, as in {"lights": ["get*"]}'),
                            ({"lights": "get"}, "expected a list"), ({"lights": []}, "allows no method"),
                            ({"lights": [1]}, "expected text"), ({"lights": ["get x"]}, "is not a method"),
                            ({"lights": ["g" * 300]}, "is not a method"), ({"a b": ["get"]}, "is not a name"),
                            ({"": ["get"]}, "is not a name")):
            self.write_config((rule(ALICE, call=call),), {})
            result = self.run_program(ISOPORTD, "--check", "--config", self.folder / "isoport.json")
            self.assertNotEqual(result.returncode, 0, call)
            self.assertIn("access[0].call", result.stderr)
            self.assertIn(words, result.stderr)
