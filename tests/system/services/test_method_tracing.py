"""Methods, failures' names, parts and cancellations in trace, events, metrics and the listings."""

import json
import shutil

import wire
from service_case import ServiceTest
from trace_case import HOSTILE, TraceTest, only

HALL = {"room": "hall"}
NO_ROOM = {"name": "NoSuchRoom", "message": "there is no room x"}


class MethodTracing(TraceTest):
    service, open_stream = ServiceTest.service, ServiceTest.open_stream

    def answer(self, caller, service, method, error=None, to="lights"):
        id = caller.start_call(to, HALL, method=method)
        service.reply(service.receive(), None, error)
        caller.result(id)

    def test_every_event_of_a_message_has_its_method(self):
        lights, caller = self.service(), self.connect()
        as_json, as_text = self.start_following("trace", "lights", "--json"), self.start_following("trace")
        self.answer(caller, lights, "set", NO_ROOM)
        lights.request("throttle", on=True)
        caller.result(caller.start_call("lights", HALL, method="get", timeout_ms=1))
        for method in ("sett", HOSTILE):
            caller.result(caller.start_post("lights", HALL, method=method))
        caller.post("lights", None, method="get_all")
        lights.request("close", port=lights.port)

        def summary(events):
            return {(each["event"], each.get("method"), each.get("failure")) for each in events}

        logged = {("timed_out", "get", None), ("refused", "sett", None), ("refused", None, None),
                  ("dead_letter", "get_all", None)}
        self.assertLessEqual(logged | {("posted", "set", None), ("handled", "set", None),
                                       ("replied", "set", "NoSuchRoom")}, summary(self.traced(as_json)))
        self.assertLessEqual(logged | {("failed", "set", "NoSuchRoom")},
                             summary(json.loads(self.cli_output("events", "--json"))))
        text = self.interrupt(as_text).stdout
        self.assertRegex(text, r"replied .* at lights, method set, #\d+ .*: failed: NoSuchRoom: there is no")
        self.assert_inert(text)
        self.assertRegex(self.cli_output("events"), r"failed .*, method set, call: NoSuchRoom: there is no")

    def test_failures_of_different_methods_or_names_are_not_repeats(self):
        lights, caller = self.service(), self.connect()
        for method, name in (("get", "A"), ("set", "A"), ("set", "B"), ("set", "B")):
            self.answer(caller, lights, method, {"name": name, "message": "no"})
        events = caller.request("events")
        self.assertEqual([(each["method"], each["failure"], each["count"]) for each in events],
                         [("get", "A", 1), ("set", "A", 1), ("set", "B", 2)])

    def test_a_trace_filters_by_method_within_its_patterns(self):
        lights, other, caller = self.service(), self.service("other"), self.connect()
        trace = self.start_following("trace", "lights", "--method", "g*", "--json")
        self.answer(caller, lights, "set"), self.answer(caller, lights, "get")
        self.answer(caller, other, "get", to="other")
        lights.open()
        self.assertEqual({(each["name"], each["method"]) for each in self.traced(trace)}, {("lights", "get")})
        with self.refused("invalid", "1 to 128 bytes"):
            caller.request("trace", method="")

    def test_a_stream_shows_its_parts_and_why_it_was_cancelled(self):
        lights, caller, leaver = self.service(), self.connect("caller"), self.connect("leaver")
        trace = self.start_following("trace", "lights", "--json")
        id, call = self.open_stream(caller, lights)
        for part in (1, 2):
            lights.send(wire.PART, call.call, part)
            caller.next_part(id)
        caller.send(wire.CANCEL, id)
        lights.wait_for_cancel(call)
        _, call = self.open_stream(leaver, lights)
        leaver.close()
        lights.wait_for_cancel(call)
        events = self.traced(trace)
        serial = events[0]["serial"]
        self.assertEqual([(each["sender"]["name"], each["receiver"]["name"], each["serial"], each["message"])
                          for each in only(events, "emitted")],
                         [("lights", "caller", serial, 1), ("lights", "caller", serial, 2)])
        self.assertEqual([(each["sender"]["name"], each["receiver"]["name"], each["method"], each["cause"])
                          for each in only(events, "cancelled")],
                         [("caller", "lights", "count", "the call was cancelled"),
                          ("leaver", "lights", "count", "its caller has gone")])

    def method_metrics(self):
        samples = (line.rpartition(" ") for line in self.cli_output("metrics").splitlines())
        return {name.removeprefix("isoport_method_"): float(number) for name, _, number in samples
                if name.startswith("isoport_method_") and "seconds" not in name}

    def test_metrics_count_by_name_and_method_across_restarts_and_ignore_made_up_methods(self):
        caller = self.connect()
        for kind in ("single", "pool"):
            lights = self.service(kind=kind)
            self.answer(caller, lights, "set"), self.answer(caller, lights, "set", NO_ROOM)
            self.answer(caller, lights, "get", to=lights.port)
            caller.post("lights", HALL, method="set")
            for to, method in (("lights", "made_up"), ("made_up", "set")):
                caller.result(caller.start_call(to, HALL, method=method))
            self.disconnect(lights)
        self.assertEqual(self.method_metrics(), {
            'calls_total{name="lights",method="set",code="ok"}': 2,
            'calls_total{name="lights",method="set",code="failed"}': 2,
            'posts_total{name="lights",method="set"}': 2,
            'calls_total{name="",method="get",code="ok"}': 2, 'posts_total{name="",method="get"}': 0})
        if shutil.which("promtool"):
            result = self.run_program("promtool", "check", "metrics", input=self.cli_output("metrics"))
            self.assertEqual((result.returncode, result.stdout + result.stderr), (0, ""))

    def test_metrics_count_a_call_whose_caller_has_gone(self):
        caller = self.connect()
        self.service()
        caller.start_call("lights", HALL, method="set")
        caller.request("sync")
        self.disconnect(caller)
        closed = 'calls_total{name="lights",method="set",code="closed"}'
        self.wait_until(lambda: self.method_metrics().get(closed) == 1, "the count")

    def test_metrics_keep_a_bounded_number_of_pairs(self):
        methods, caller = [f"m{index}" for index in range(1001)], self.connect()
        for name in ("one", "two"):
            self.service(name, {"methods": dict.fromkeys(methods, {})})
            caller.write(b"".join(wire.frame(wire.POST, 0, name, {"method": each}, None) for each in methods))
            caller.request("sync")
        posts = {name: count for name, count in self.method_metrics().items() if name.startswith("posts")}
        self.assertEqual((len(posts), posts['posts_total{name="",method="(others)"}']), (2001, 2))

    def test_the_listings_show_which_names_and_ports_have_an_interface(self):
        plain, _ = self.holder("plain")
        self.assertNotIn("methods", self.cli_output("names"))
        self.service(), self.service("pool", kind="pool")
        self.assertEqual({row["name"]: row["methods"] for row in plain.rows("names")},
                         {"plain": None, "lights": 4, "pool": 4})
        self.assertEqual({row["names"][0]: row["methods"] for row in plain.rows("ports")},
                         {"plain": None, "lights": 4, "pool": 4})
        self.assertRegex(self.cli_output("names"), r"methods\n *lights .* 4\n")
