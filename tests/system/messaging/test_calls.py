"""A call ends exactly once: in a reply, an error, `closed` or `timeout`."""

import pytest

import wire
from protocol_case import ECHO, NEVER, ProtocolTest, now_ms
from wire import FOREVER, RESULT

pytestmark = [pytest.mark.asan, pytest.mark.transport]


class Replies(ProtocolTest):
    def setUp(self):
        super().setUp()
        (self.callee, self.port), self.caller = self.holder("callee"), self.connect()

    def test_replies_come_in_any_order_each_to_its_own_call(self):
        calls = [self.caller.start_call("callee", number) for number in range(20)]
        deliveries = [self.callee.receive() for _ in calls]
        self.assertEqual(len({0, *(delivery.call for delivery in deliveries)}), 21)
        for delivery in reversed(deliveries):
            self.callee.reply(delivery, delivery.message * 2)
            self.assertEqual(self.caller.value(calls[delivery.message]), delivery.message * 2)

    def test_callers_that_use_the_same_id_get_their_own_replies(self):
        callers = [self.connect() for _ in range(3)]
        for number, caller in enumerate(callers):
            caller.send(wire.CALL, 7, "callee", None, number)
        for delivery in [self.callee.receive() for _ in callers]:
            self.callee.reply(delivery, delivery.message)
        self.assertEqual([caller.value(7) for caller in callers], [0, 1, 2])

    def test_a_callees_error_is_failed_whatever_code_it_gave(self):
        for extra in ({}, {"code": "timeout"}, {"code": "novel", "delivered": False, "fatal": True}):
            call = self.caller.start_call("callee", None)
            self.callee.reply(self.callee.receive(), None, {"message": "no stock", **extra})
            self.assertEqual(self.caller.result(call).error,
                             {"code": "failed", "message": "no stock", "to": "callee"})

    def test_a_callees_error_carries_its_data(self):
        call = self.caller.start_call(self.port, None)
        self.callee.reply(self.callee.receive(), None, {"message": "no stock", "data": {"left": [0]}})
        error = self.caller.result(call).error
        self.assertEqual((error["data"], error["to"]), ({"left": [0]}, self.port))

    def test_a_second_answer_is_ignored(self):
        call = self.caller.start_call("callee", None)
        delivery = self.callee.receive()
        self.callee.reply(delivery, "first")
        self.callee.reply(delivery, "second")
        self.callee.request("close", port=self.port)
        self.assertEqual(self.caller.value(call), "first")
        self.assert_pending(self.caller, call)
        self.assertEqual(self.callee.results, {})

    def test_only_the_client_that_was_given_a_call_can_answer_it(self):
        call = self.caller.start_call("callee", None)
        delivery = self.callee.receive()
        for other in (self.connect(), self.caller):
            other.reply(delivery, "not mine to answer")
            self.settle(other)
            self.assertEqual(other.results, {})
        self.callee.reply(delivery, "mine")
        self.assertEqual(self.caller.value(call), "mine")

    def test_an_answer_to_no_call_is_ignored(self):
        for call in (0, 1, 2**64 - 1):
            self.callee.send(RESULT, call, None, "unasked")
        self.settle(self.callee)
        self.assertEqual(self.callee.results, {})

    def test_answering_a_caller_that_left_does_no_harm(self):
        self.caller.start_call("callee", None)
        delivery = self.callee.receive()
        self.disconnect(self.caller)
        self.callee.reply(delivery, "too late")
        self.settle(self.callee)
        self.assertEqual(self.callee.results, {})

    def test_a_reply_sent_just_before_leaving_arrives(self):
        call = self.caller.start_call("callee", None)
        self.callee.reply(self.callee.receive(), "goodbye")
        self.callee.close()
        self.assertEqual(self.caller.value(call), "goodbye")

    def test_a_call_that_reaches_nobody_is_safe_to_retry(self):
        for to, code in (("nobody", "not_found"), (12345, "closed")):
            with self.refused(code) as error:
                self.caller.call(to, None)
            self.assertEqual((error["to"], error["delivered"]), (to, False))


class Timeouts(ProtocolTest):
    def test_a_late_reply_does_not_answer_the_next_call(self):
        (callee, port), caller = self.holder(), self.connect()
        caller.send(wire.CALL, 7, port, {"timeout_ms": 300}, "A")
        first = callee.receive()
        with self.refused("timeout") as error:
            caller.value(7)
        self.assertNotIn("delivered", error)
        caller.send(wire.CALL, 7, port, None, "B")
        second = callee.receive()
        callee.reply(first, "for A")
        callee.reply(second, "for B")
        self.assertEqual(caller.value(7), "for B")
        self.assert_pending(caller, 7)

    def test_timeouts_fire_by_deadline_and_never_early(self):
        (_, port), caller = self.holder(), self.connect()
        start = now_ms()
        distant = caller.start_call(port, None, timeout_ms=3_600_000)
        calls = {timeout: caller.start_call(port, None, timeout_ms=timeout) for timeout in (150, 50, 100)}
        for timeout in sorted(calls):
            self.assertEqual(caller.result(calls[timeout]).code, "timeout")
            self.assertGreaterEqual(now_ms() - start, timeout)
        self.assert_pending(caller, distant)

    def test_a_callers_own_timeout_overrides_call_timeout(self):
        self.start_daemon(call_timeout="50ms")
        (callee, port), caller = self.holder(), self.connect()
        calls = [caller.start_call(port, None, timeout_ms=timeout) for timeout in (FOREVER, 60_000, 2**40)]
        with self.refused("timeout"):
            caller.call(port, None)
        for call in calls:
            callee.reply(callee.receive(), "at last")
            self.assertEqual(caller.value(call), "at last")

    def test_a_call_that_expires_in_a_clients_queue_is_never_delivered(self):
        (callee, port), caller = self.throttled(), self.connect()
        with self.refused("timeout") as error:
            caller.call(port, "stale", timeout_ms=20)
        self.assertIs(error["delivered"], False)
        self.assertEqual(self.drain(callee), [])

    def test_a_call_that_expires_in_an_isolates_queue_is_never_run(self):
        caller = self.connect()
        handle = self.spawn(caller, """
            local iso = require "isoport"
            local count = 0
            iso.register("counter", iso.port(function() count = count + 1 return count end))
        """)
        self.control(caller, "pause", handle)
        with self.refused("timeout") as error:
            caller.call("counter", None, timeout_ms=20)
        self.assertIs(error["delivered"], False)
        self.control(caller, "resume", handle)
        self.assertEqual(caller.call("counter", None), 1)

    def test_a_call_ends_once_when_reply_timeout_and_close_race(self):
        callee, caller = self.connect(), self.connect()
        calls = []
        for _ in range(30):
            port = callee.open()
            calls += [caller.start_call(port, None, timeout_ms=1 + number % 3) for number in range(30)]
            self.settle(callee)
            while callee.deliveries:
                callee.reply(callee.deliveries.pop(), "in time")
            callee.request("close", port=port)
        self.assertLessEqual({caller.result(call).code for call in calls}, {None, "timeout", "closed"})
        self.assert_pending(caller, *calls)


class CalleeGoes(ProtocolTest):
    limits = {"call_timeout": NEVER}

    def assert_closed(self, caller, running, queued):
        with self.refused("closed") as error:
            caller.value(running)
        self.assertNotIn("delivered", error)
        with self.refused("closed") as error:
            caller.value(queued)
        self.assertIs(error["delivered"], False)

    def check_client(self, end):
        (callee, port), caller = self.holder(), self.connect()
        running = caller.start_call(port, None)
        callee.receive()
        callee.request("throttle", on=True)
        queued = caller.start_call(port, None)
        caller.request("sync")
        end(callee, port)
        self.assert_closed(caller, running, queued)

    def check_isolate(self, end):
        caller, _ = self.holder("caller")
        handle = self.spawn(caller, """
            local iso = require "isoport"
            iso.register("slow", iso.port(function()
              iso.send("caller", "running")
              iso.sleep(3600000)
            end, {serial = true}))
            iso.register("exit", iso.port(function() iso.exit() end))
            iso.register("raise", iso.port(function() error("as asked") end, {errors_are_fatal = true}))
        """)
        running, queued = caller.start_call("slow", None), caller.start_call("slow", None)
        caller.request("sync")
        caller.receive()
        end(caller, handle)
        self.assert_closed(caller, running, queued)

    def test_closing_a_port_ends_its_calls(self):
        self.check_client(lambda callee, port: callee.request("close", port=port))

    def test_a_disconnect_ends_running_and_queued_calls(self):
        self.check_client(lambda callee, port: callee.close())

    def test_an_exit_ends_running_and_queued_calls(self):
        self.check_isolate(lambda caller, handle: caller.post("exit", None))

    def test_a_fatal_error_ends_running_and_queued_calls(self):
        self.check_isolate(lambda caller, handle: caller.post("raise", None))

    def test_a_kill_ends_running_and_queued_calls(self):
        self.check_isolate(lambda caller, handle: self.control(caller, "kill", handle))

    def test_closing_one_port_leaves_the_calls_of_another(self):
        (callee, port), caller = self.holder(), self.connect()
        call = caller.start_call(port, None)
        delivery = callee.receive()
        callee.request("close", port=callee.open())
        callee.reply(delivery, "unharmed")
        self.assertEqual(caller.value(call), "unharmed")

    def test_every_call_of_a_stream_ends_when_the_callee_is_killed_midway(self):
        caller, killer = self.connect(), self.connect()
        handle = self.spawn(killer, ECHO)
        port = caller.request("lookup", name="echo")
        calls = [caller.start_call(port, number) for number in range(500)]
        self.control(killer, "kill", handle, priority="immediate")
        calls += [caller.start_call(port, number) for number in range(500, 1000)]
        for number, call in enumerate(calls):
            result = caller.result(call)
            self.assertIn((result.code, result.value), [(None, number), ("closed", None)])
        self.assert_pending(caller, *calls)
