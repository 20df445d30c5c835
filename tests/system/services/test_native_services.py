"""Methods, streams and cancellation in modules. test_lights.py has what all languages share."""

import os

import pytest

import wire
from native_case import ProbeTest, packed
from service_case import LIGHTS, ServiceTest

THIRD = bytes(wire.STREAM_WINDOW // 3)  # two of these fit in the window


class NativeServiceTest(ProbeTest, ServiceTest):
    def setUp(self):
        super().setUp()
        self.handle = self.start_probe()

    def start_stream(self, *command, to="methods"):
        return self.boss.start_call(to, {"command": command}, method="stream", stream=True)

    def obey(self, *command):
        return self.boss.call("methods", {"command": command}, method="obey")

    def stop_probe(self):
        self.watch_end(self.handle)
        self.boss.request("stop", isolate=self.handle["control_port"],
                          capability=self.handle["terminate_capability"])


class Serving(NativeServiceTest):
    def setUp(self):
        super().setUp()
        self.served = self.do("serve_methods", "methods", None)

    def test_a_handler_gets_a_map_without_nulls_and_with_the_declared_containers(self):
        for given, seen in [(None, {}), ([], {}), ({"value": None, "list": [None]}, {"list": [None]}),
                            ({"list": {}, "value": [], "table": []}, {"list": [], "value": [], "table": {}}),
                            ({"table": {"a": None}, "value": {}}, {"table": {"a": None}, "value": {}})]:
            self.assertEqual(self.boss.call("methods", given, method="echo"), seen)

    def test_each_reader_of_a_param_takes_its_own_type(self):
        no = "invalid"
        for value, read in [(True, [True, no, no, no, no]), (-2**63, [no, -2**63, -2.0**63, no, no]),
                            (2**63, [no, no, 2.0**63, no, no]), (1.5, [no, no, 1.5, no, no]),
                            (wire.port_value(self.port), [no, no, no, self.port, no]),
                            ("é\0", [no, no, no, no, "é\0".encode()]), (b"", [no, no, no, no, b""]),
                            (None, ["not_found"] * 5)]:
            self.assertEqual(self.boss.call("methods", {"list": [[1]], "value": value}, method="read"), read)

    def test_a_wrong_table_or_a_taken_name_leaves_no_port(self):
        ports = len(self.rows("ports"))
        for index, words in enumerate(["entry 1", '"a" twice', 'unknown type "int"', '"level"', "UTF-8",
                                       "ISOM_SERVICE"]):
            with self.refused("failed", "invalid: ", words):
                self.do("serve_wrongly", index)
        with self.refused("failed", "exists: ", '"boss"'):
            self.do("serve_methods", "boss", None)
        self.assertEqual(len(self.rows("ports")), ports)

    def test_a_pool_member_gets_no_more_than_its_concurrency(self):
        self.do("serve_methods", "pool", 1)
        first, second = (self.start_stream("defer", to="pool") for _ in range(2))
        call = self.expect("deferred", method="stream")["call"]
        self.expect_nothing()
        self.do("reply", call, packed(1))
        self.do("reply", self.expect("deferred")["call"], packed(2))
        self.assertEqual([self.boss.value(first), self.boss.value(second)], [1, 2])

    @pytest.mark.asan
    def test_a_handler_may_close_its_service(self):
        self.assertIsNone(self.obey("close", self.served))
        with self.refused("not_found"):
            self.obey("all")

    def test_a_notification_to_a_service_is_an_error_that_it_survives(self):
        self.do("watch", 12345, self.served)
        self.assertIsNone(self.obey("all"))
        self.assertIn("no handler for a notification", self.cli_output("inspect", self.handle["id"]))

    def test_only_an_open_call_has_a_caller(self):
        self.start_stream("defer")
        call = self.expect("deferred")["call"]
        self.assertEqual(self.do("caller", call), os.geteuid())
        self.do("reply", call, None)
        with self.refused("failed", "is not open"):
            self.do("caller", call)
        self.boss.post("probe", ["caller", 0])
        self.expect_nothing()
        self.assertIn("a post has no caller", self.cli_output("inspect", self.handle["id"]))

    def test_a_failure_has_the_name_that_it_was_last_given(self):
        for command, words, name, data in [
            (["fail_named", "Broken"], "it went wrong", "Broken", None),
            (["reply_error_named", 0, "Broken", packed(7)], "it went wrong", "Broken", 7),
            (["await_room", 0, ["fail_named", "Later"]], "it went wrong", "Later", None),
            (["fail_twice"], "second", None, None),
            (["fail_named", "no good"], "invalid: ", None, None),
            (["reply_error_named", 0, "1st", None], "invalid: ", None, None),
        ]:
            with self.subTest(command):
                with self.refused("failed", words) as error:
                    self.obey(*command)
                self.assertEqual((error.get("name"), error.get("data")), (name, data))


class Emitting(NativeServiceTest):
    def setUp(self):
        super().setUp()
        self.do("serve_methods", "methods", None)

    def fill_window(self):
        """Returns the id and the module's number of a stream whose last part has found no room."""
        id = self.start_stream("defer")
        call = self.expect("deferred")["call"]
        for _ in range(2):
            self.do("emit", call, packed(THIRD))
        with self.refused("failed", "full: ", "isom_await_room"):
            self.do("emit", call, packed(THIRD))
        return id, call

    @pytest.mark.asan
    def test_the_wait_for_room_ends_when_the_refused_part_fits_and_its_handler_ends_the_call(self):
        id, call = self.fill_window()
        self.do("await_room", call, ["emit", 0, packed(THIRD)])
        self.expect_nothing()
        self.boss.send(wire.READ, id, wire.part_cost(THIRD))
        self.expect("room", call=call, status="ok")
        self.assertIsNone(self.boss.value(id))
        self.assertEqual(list(self.boss.parts[id]), [THIRD] * 3)

    def test_the_handler_may_wait_again_or_defer(self):
        id = self.start_stream("await_room", 0, ["await_room", 0, ["defer"]])
        call = self.expect("room")["call"]
        self.expect("room", call=call)
        self.expect("deferred", call=call)
        self.do("reply", call, packed("end"))
        self.assertEqual(self.boss.value(id), "end")

    @pytest.mark.asan
    def test_the_wait_ends_closed_when_the_call_is_cancelled_or_answered_and_that_is_no_error(self):
        for end in (lambda id, call: self.boss.send(wire.CANCEL, id),
                    lambda id, call: self.do("reply", call, None)):
            id, call = self.fill_window()
            self.do("await_room", call, ["all"])
            end(id, call)
            self.expect("room", call=call, status="closed")
            self.assertEqual(self.do("is_cancelled", call), 1)
            with self.refused("failed", "is not open"):
                self.do("emit", call, None)

    def test_a_deferred_call_is_cancelled_when_its_caller_goes(self):
        caller = self.connect()
        caller.start_call("probe", ["defer"], stream=True)
        call = self.expect("deferred")["call"]
        self.assertEqual([self.do("is_cancelled", number) for number in (call, 0)], [0, 0])
        caller.close()
        self.wait_until(lambda: self.do("is_cancelled", call), "the cancellation")
        with self.refused("failed", "closed: "):
            self.do("emit", call, None)

    @pytest.mark.asan
    def test_on_cancel_runs_for_a_cancelled_call_and_ends_it_but_not_for_an_answered_one(self):
        def watched(**options):
            id = self.boss.start_call("probe", ["defer"], **options)
            call = self.expect("deferred")["call"]
            self.do("on_cancel", call)
            return id, call

        for options in {}, {"stream": True}:
            id, call = watched(**options)
            self.boss.send(wire.CANCEL, id)
            self.expect("cancelled", call=call, status="closed")
            with self.refused("failed", "is not open"):
                self.do("on_cancel", call)
        self.do("reply", watched()[1], None)
        self.expect_nothing()
        id, _ = watched(timeout_ms=wire.FOREVER)
        self.stop_probe()
        self.assertEqual(self.boss.result(id).code, "closed")

    def test_what_cannot_be_emitted_is_refused(self):
        with self.refused("failed", "not declared to stream"):
            self.obey("emit", 0, None)
        with self.refused("failed", "invalid: "):
            self.boss.value(self.start_stream("emit", 0, b"\xc1"))
        self.boss.post("probe", ["emit", 0, None])
        self.expect_nothing()
        self.assertIn("a post has no caller", self.cli_output("inspect", self.handle["id"]))

    @pytest.mark.asan
    def test_a_stream_that_waits_for_room_does_not_hold_up_a_stop(self):
        id, call = self.fill_window()
        self.do("await_room", call, ["all"])
        self.stop_probe()
        self.assertEqual(self.boss.result(id).code, "closed")

    def test_a_jobs_part_is_its_progress_and_its_cancellation_shows(self):
        self.cli_output("queue", "create", "work")
        self.do("work", "work")
        job = self.boss.request("enqueue", name="work", message=[
            "await_room", 0, ["all", ["emit", 0, packed(10)], ["emit", 0, packed(60)], ["defer"]]])
        self.expect("job", job=job)
        call = self.expect("room", status="ok")["call"]
        self.expect("deferred")
        self.assertEqual(self.boss.request("job", id=job)["progress"], 60)
        self.assertEqual(self.do("is_cancelled", call), 0)
        self.boss.request("job_cancel", id=job)
        self.wait_until(lambda: self.do("is_cancelled", call), "the cancellation")


class Calling(NativeServiceTest):
    def setUp(self):
        super().setUp()
        self.lights = self.service()

    def read(self, operation):
        ticket = self.do(operation, "count", "lights", packed({"to": 1}))
        return ticket, self.lights.receive()

    def test_it_calls_and_posts_a_method_and_gets_a_failures_name(self):
        ticket = self.do("call_method", "get", "lights", packed({"room": "attic"}))
        call = self.lights.receive()
        self.assertEqual((call.info["method"], call.message), ("get", {"room": "attic"}))
        self.lights.send(wire.RESULT, call.call, {"message": "none", "name": "NoSuchRoom"}, None)
        self.expect("result", ticket=ticket, status="failed", error_name="NoSuchRoom", method="get")
        self.do("post_method", "get_all", None)
        self.assertEqual(self.lights.receive().info["method"], "get_all")
        for command, words in [(["post_method", "gte", None], '"get"'),
                               (["post_method", "get", None], '"room"'),
                               (["call_method", "count", "lights", packed({"to": 1})], "stream")]:
            with self.refused("failed", "invalid: ", words):
                self.do(*command)

    def test_it_describes_a_port(self):
        self.do("describe", "lights")
        self.expect("interface", data=LIGHTS)
        self.do("describe", self.port)
        self.expect("interface", status="ok", data=None)
        with self.refused("failed", "not_found: "):
            self.do("describe", "nobody")

    def test_it_reads_the_parts_and_then_the_result_and_gives_the_room_back(self):
        ticket, call = self.read("stream")
        parts = [1, None, bytes(100_000), *range(100)]
        self.lights.write(b"".join(wire.frame(wire.PART, call.call, part) for part in parts))
        for part in parts:
            self.expect("result", ticket=ticket, is_part=1, data=part, method="count")
        while self.lights.read_costs[call.call] < sum(map(wire.part_cost, parts)):
            self.lights.read_frame()
        self.lights.reply(call, "done")
        self.expect("result", ticket=ticket, is_part=0, status="ok", data="done")
        self.expect_nothing()

    @pytest.mark.asan
    def test_a_held_stream_gives_nothing_and_its_result_waits_behind_its_parts(self):
        ticket, call = self.read("stream_one_by_one")
        for part in (1, 2):
            self.lights.send(wire.PART, call.call, part)
        self.lights.reply(call, "done")
        self.lights.request("status")
        for part in (1, 2):
            self.expect("result", is_part=1, data=part)
            self.expect_nothing()
            self.do("resume_stream", ticket)
        self.expect("result", is_part=0, data="done")
        with self.refused("failed", "not an open stream"):
            self.do("resume_stream", ticket)

    def test_a_held_stream_holds_its_emitter_back_but_not_a_stop(self):
        _, call = self.read("stream_one_by_one")
        self.lights.send(wire.PART, call.call, 0)
        self.expect("result", data=0)
        for _ in range(2):
            self.lights.send(wire.PART, call.call, THIRD)
        self.lights.request("status")
        self.expect_nothing()
        self.stop_probe()
        self.expect_end("stopped")
        self.lights.wait_for_cancel(call)
        self.assertEqual(self.lights.read_costs[call.call], wire.part_cost(0))

    @pytest.mark.asan
    def test_cancelling_tells_the_callee_and_drops_the_other_parts(self):
        _, call = self.read("stream_first")
        self.lights.write(b"".join(wire.frame(wire.PART, call.call, part) for part in range(5)))
        self.expect("result", data=0, name="lights", method="count")
        self.lights.wait_for_cancel(call)
        self.expect_nothing()
        ticket = self.do("call_method", "get_all", "lights", None)
        call = self.lights.receive()
        self.assertEqual(self.do("cancel", ticket), 1)
        self.lights.wait_for_cancel(call)
