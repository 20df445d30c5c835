"""Streams and cancellation, frame by frame."""

import signal

import pytest

import wire
from descriptor_case import DESCRIPTORS
from protocol_case import NEVER
from service_case import ServiceTest

QUARTER = bytes(wire.STREAM_WINDOW // 4 - wire.PART_OVERHEAD - 5)  # four of these fill the window exactly


@pytest.mark.transport
class Streams(ServiceTest):
    @pytest.mark.asan
    def test_parts_come_in_order_and_then_the_result(self):
        service, caller = self.service(), self.connect()
        id, call = self.open_stream(caller, service)
        self.assertEqual(call.info, {"name": "lights", "method": "count", "stream": True})
        parts = [1, None, bytes(100_000), {"a": []}, *range(1000)]
        service.write(b"".join(wire.frame(wire.PART, call.call, part) for part in parts))
        service.reply(call, "done")
        self.assertEqual(caller.value(id), "done")
        self.assertEqual(list(caller.parts[id]), parts)

    def test_the_callee_hears_what_was_read_and_a_part_past_the_window_fails_the_call(self):
        service, caller = self.service(), self.connect()
        id, call = self.open_stream(caller, service)
        for _ in range(4):
            service.send(wire.PART, call.call, QUARTER)
            caller.next_part(id)
        caller.send(wire.READ, id, wire.part_cost(QUARTER))
        service.read_frame()
        self.assertEqual(service.read_costs, {call.call: wire.STREAM_WINDOW // 4})
        service.send(wire.PART, call.call, QUARTER)
        service.send(wire.PART, call.call, None)
        with self.refused("failed", "1048576 bytes unread"):
            caller.value(id)
        self.assertEqual(list(caller.parts[id]), [QUARTER])
        service.wait_for_cancel(call)

    def test_one_part_may_be_larger_than_the_window_and_a_reader_cannot_report_more_than_it_got(self):
        service, caller = self.service(), self.connect()
        id, call = self.open_stream(caller, service)
        large = bytes(3 << 20)
        for count in (1, 2):
            service.send(wire.PART, call.call, large)
            self.assertEqual(caller.next_part(id), large)
            caller.send(wire.READ, id, 2**64 - 1)
            service.read_frame()
            self.assertEqual(service.read_costs[call.call], count * wire.part_cost(large))

    def test_a_stream_loses_the_default_timeout_but_not_its_own(self):
        self.start_daemon(call_timeout="300ms")
        service, caller, (plain, _) = self.service(), self.connect(), self.holder("plain")
        declared, _ = self.open_stream(caller, service)
        begun = caller.start_call("plain", None, stream=True)
        plain.send(wire.BEGIN, plain.receive().call)
        emitted = caller.start_call("plain", None, stream=True)
        plain.send(wire.PART, plain.receive().call, 1)
        timed, _ = self.open_stream(caller, service, timeout_ms=300)
        ordinary = caller.start_call("lights", None, method="get_all", stream=True)
        self.assertNotIn("stream", service.receive().info)
        self.assertEqual([caller.result(id).code for id in (timed, ordinary)], ["timeout"] * 2)
        self.assert_pending(caller, declared, begun, emitted)

    def test_a_part_that_the_call_cannot_take_fails_it(self):
        service, caller, (plain, _) = self.service(), self.connect(), self.holder("plain")
        for callee, to, options, part, words in [
            (plain, "plain", {}, 1, "must call it as one"),
            (service, "lights", {"method": "get_all", "stream": True}, 1, "not declared to stream"),
            (plain, "plain", {"stream": True}, wire.Raw(b"\xa1\xff"), "not UTF-8"),
            (plain, "plain", {"stream": True}, bytes(8 << 20), "message_size"),
        ]:
            id = caller.start_call(to, None, **options)
            call = callee.receive()
            callee.send(wire.PART, call.call, part)
            with self.refused("failed", words):
                caller.value(id)
            callee.wait_for_cancel(call)

    @pytest.mark.asan
    def test_a_stream_ends_closed_after_its_parts_when_its_callee_goes(self):
        service, caller = self.service(), self.connect()
        id, call = self.open_stream(caller, service)
        service.send(wire.PART, call.call, 1)
        service.close()
        with self.refused("closed", "before it ended its stream"):
            caller.value(id)
        self.assertEqual(list(caller.parts[id]), [1])

    def test_a_call_that_has_emitted_is_never_given_to_another_member(self):
        first, caller = self.service(kind="pool"), self.connect()
        id, call = self.open_stream(caller, first)
        self.service(kind="pool")
        first.send(wire.PART, call.call, 1)
        first.send(wire.RETURN, 0, 0)
        error = caller.result(id).error
        self.assertEqual((error["code"], error.get("delivered")), ("closed", None))

    def test_an_open_stream_does_not_hold_up_the_daemons_stop(self):
        self.start_daemon(stop_timeout=NEVER)
        service, caller = self.service(), self.connect()
        id, _ = self.open_stream(caller, service)
        self.daemon.send_signal(signal.SIGTERM)
        with self.refused("closed", "the daemon is stopping"):
            caller.value(id)
        self.assertEqual(self.daemon.wait(), 0)

    def test_a_malformed_frame_is_fatal(self):
        for frame in ([wire.PART, 1], [wire.READ, 1, "x"], [wire.CANCEL, 1, 2], [wire.BEGIN, 1, 2]):
            client = self.connect()
            client.send(*frame)
            self.assert_fatal(client, "invalid", "kind 10 to 13")

    def test_a_frame_that_gets_no_result_gets_none_either_if_it_is_refused_unread(self):
        self.start_daemon(memory="4MiB")
        for kind in (wire.READ, wire.CANCEL, wire.BEGIN, DESCRIPTORS, wire.START, wire.FINISHED, wire.RETURN):
            client = self.connect(reports=True, transport="socket")
            client.write(wire.frame(kind, 77, bytes(6 << 20))[:8192])
            self.assert_fatal(client, "limit", "memory")
            self.assertNotIn(77, client.results)


@pytest.mark.transport
class Cancellation(ServiceTest):
    @pytest.mark.asan
    def test_the_callee_hears_when_the_caller_cancels_times_out_or_goes(self):
        service, caller = self.service(), self.connect()
        id, call = self.open_stream(caller, service)
        caller.send(wire.CANCEL, id)
        caller.send(wire.CANCEL, id)
        with self.refused("closed", "cancelled") as error:
            caller.value(id)
        self.assertNotIn("delivered", error)
        service.wait_for_cancel(call)
        service.send(wire.PART, call.call, "late")
        service.reply(call, "late")
        caller.start_call("lights", None, method="get_all", timeout_ms=300)
        service.wait_for_cancel(service.receive())
        self.assertEqual((id in caller.results, list(caller.parts[id])), (False, []))
        _, call = self.open_stream(caller, service)
        caller.close()
        service.wait_for_cancel(call)
        self.assertEqual(service.cancelled, [1, 2, 3])

    def test_a_failure_is_an_event_after_a_timeout_but_not_after_a_cancellation(self):
        service, caller = self.service(), self.connect()
        id, cancelled = self.open_stream(caller, service)
        caller.send(wire.CANCEL, id)
        service.wait_for_cancel(cancelled)
        service.reply(cancelled, None, {"message": "cancelled"})
        _, late = self.open_stream(caller, service, timeout_ms=300)
        service.wait_for_cancel(late)
        service.reply(late, None, {"message": "late"})
        self.assertEqual([each["cause"] for each in service.request("events") if each["event"] == "failed"],
                         ["late"])

    def test_a_call_that_is_cancelled_in_a_mailbox_is_never_delivered(self):
        callee, _ = self.throttled("slow")
        caller, leaver = self.connect(), self.connect()
        ids = [caller.start_call("slow", number, timeout_ms=wire.FOREVER) for number in range(5)]
        leaver.start_call("slow", "left", timeout_ms=wire.FOREVER)
        self.settle(leaver)
        self.disconnect(leaver)
        for id in (ids[3], ids[0], 999, ids[4]):
            caller.send(wire.CANCEL, id)
        self.assertEqual([caller.result(ids[n]).error["delivered"] for n in (0, 3, 4)], [False] * 3)
        self.assertEqual(self.drain(callee), [1, 2])

    @pytest.mark.asan
    def test_a_call_that_is_cancelled_while_it_waits_for_room_holds_up_nothing(self):
        self.start_daemon(mailbox_size="64KiB")
        (callee, _), caller = self.throttled("slow"), self.connect()
        caller.post("slow", bytes(40_000))
        call = caller.start_call("slow", bytes(40_000), timeout_ms=wire.FOREVER)
        post = caller.start_post("slow", "small", timeout_ms=wire.FOREVER)
        self.assert_pending(caller, call, post)
        caller.send(wire.CANCEL, call)
        with self.refused("closed", "cancelled") as error:
            caller.value(call)
        self.assertIs(error["delivered"], False)
        caller.value(post)
        caller.request("sync")
        self.assertEqual(self.drain(callee), [bytes(40_000), "small"])

    @pytest.mark.asan
    def test_the_callee_hears_when_the_closing_of_its_port_ends_a_call(self):
        service, caller = self.service(), self.connect()
        id, call = self.open_stream(caller, service)
        service.request("close", port=service.port)
        self.assertEqual(caller.result(id).code, "closed")
        service.wait_for_cancel(call)

    def test_a_cancelled_call_counts_against_concurrency_until_it_is_finished(self):
        service, caller = self.service(kind="pool", concurrency=1), self.connect()
        id, call = self.open_stream(caller, service)
        caller.start_call("lights", None, method="get_all")
        caller.send(wire.CANCEL, id)
        service.wait_for_cancel(call)
        self.settle(service)
        self.assertFalse(service.deliveries)
        service.send(wire.FINISHED, call.call, 1)
        self.assertEqual(service.receive().info["method"], "get_all")

    def test_a_bad_part_of_a_cancelled_call_is_ignored(self):
        service, caller = self.service(kind="pool", concurrency=1), self.connect()
        id, call = self.open_stream(caller, service)
        caller.start_call("lights", None, method="get_all")
        caller.send(wire.CANCEL, id)
        service.wait_for_cancel(call)
        service.send(wire.PART, call.call, wire.Raw(b"\xc1"))
        for _ in range(2):  # a delivery may follow the first result
            self.settle(service)
        self.assertEqual((service.cancelled, list(service.deliveries)), ([call.call], []))

    def test_a_jobs_last_part_is_its_progress_and_its_worker_hears_of_a_cancellation(self):
        client, worker = self.connect(), self.connect()
        client.request("queue_create", name="work")
        worker.request("register", name="work", port=worker.open(), kind="pool")
        id = client.request("enqueue", name="work", message=1)
        job = worker.receive()
        self.assertNotIn("progress", client.request("job", id=id))
        for part in (10, {"percent": 50}):
            worker.send(wire.PART, job.call, part)
        self.settle(worker)
        self.assertEqual(worker.read_costs[job.call], wire.part_cost(10) + wire.part_cost({"percent": 50}))
        self.assertEqual(client.request("job", id=id)["progress"], {"percent": 50})
        client.request("job_cancel", id=id)
        worker.wait_for_cancel(job)
        worker.reply(job, None)
        client.request("enqueue", name="work", message=2)
        worker.reply(worker.receive(), None)
        self.settle(worker)
        self.settle(worker)
        self.assertEqual(worker.cancelled, [job.call])
