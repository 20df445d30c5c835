"""SIGTERM: what still gets through, and what the log says of the rest."""

import contextlib
import signal
import socket
import threading

import pytest

import wire
from harness import ISOPORTD
from protocol_case import ECHO, KIB, now_ms
from stop_case import REFUSAL, SHORT_STOP, StopTest

pytestmark = [pytest.mark.tsan, pytest.mark.transport]

RELAY = """
    local iso = require "isoport"
    iso.register("relay", iso.port(function(message) iso.send("sink", message) end))
"""
LATE = "which did not finish in time (limit stop_timeout)"


class Delivered(StopTest):
    def test_an_idle_daemon_stops_at_once(self):
        self.configure({"echo": ECHO, "ticker": 'require("isoport").periodic(1, function() end)',
                        "sleeper": 'require("isoport").sleep(3600000)'})
        idle, _ = self.holder("idle")
        self.connect(hello=False)
        self.connect(reports=True).call("echo", 1)
        self.begin_stop()
        self.assert_fatal(idle, "disconnected", "stopping")
        self.assert_stops_without_a_word()

    def test_a_child_that_is_spawned_in_the_last_step_is_stopped_too(self):
        self.configure({})
        self.spawn(self.connect(), """
            local iso = require "isoport"
            local function live(generations)
              iso.port()
              if generations > 0 then iso.on_stop(function() iso.spawn(live, generations - 1) end) end
            end
            live(30)  -- more than get a stage of their own
        """)
        self.begin_stop()
        self.assert_stops_without_a_word()

    def test_a_client_that_reads_late_gets_all_that_was_queued_and_then_the_reason(self):
        (reader, port), idle = self.holder(), self.connect()
        messages = [[number, "x" * 16 * KIB] for number in range(200)]
        self.post_all(port, messages)
        self.begin_stop()
        self.wait_for_refusals(idle)
        self.assertEqual([number for number, _ in self.read_to_the_end(reader)], list(range(200)))
        self.assert_fatal(reader, "disconnected", "stopping")
        self.assert_stops_without_a_word()

    def test_a_listener_that_was_frozen_prints_all_that_was_queued(self):
        listener, idle = self.start_cli("listen", "sink", "--count", 200), self.connect()
        self.wait_for_name("sink")
        listener.send_signal(signal.SIGSTOP)
        self.post_all("sink", ["x" * 16 * KIB] * 200)
        self.begin_stop()
        self.wait_for_refusals(idle)
        listener.send_signal(signal.SIGCONT)
        self.assertEqual((listener.wait(), len(listener.lines)), (0, 200))
        self.assert_stops_without_a_word()

    def test_what_clients_had_sent_is_read_before_isolates_refuse(self):
        (sink, _), senders = self.holder("sink"), [self.connect() for _ in range(50)]
        self.spawn(sink, RELAY)
        with self.signalled_while_frozen():
            for number, sender in enumerate(senders):
                sender.send(wire.POST, 0, "relay", None, number)
        self.assertEqual(sorted(self.read_to_the_end(sink)), list(range(50)))
        self.assert_stops_without_a_word()

    def test_a_configured_isolate_finishes_what_was_sent_to_its_name(self):
        self.configure({"relay": RELAY})
        (sink, _), sender = self.holder("sink"), self.connect()
        sender.call("relay", 0)
        with self.signalled_while_frozen():
            sender.write(b"".join(wire.frame(wire.POST, 0, "relay", None, n) for n in range(1, 100)))
        self.assertEqual(self.read_to_the_end(sink), list(range(100)))
        self.assert_stops_without_a_word()

    def test_what_one_isolate_passes_to_another_gets_through(self):
        self.configure({"relay": RELAY, "front": """
            local iso = require "isoport"
            iso.register("front", iso.port(function(number)
              iso.sleep(10)
              iso.call("relay", number)
            end, {serial = true}))
        """})
        (sink, _), sender = self.holder("sink"), self.connect()
        sender.call("front", 0)
        with self.signalled_while_frozen():
            sender.write(b"".join(wire.frame(wire.POST, 0, "front", None, n) for n in range(1, 5)))
        self.assertEqual(self.read_to_the_end(sink), list(range(5)))
        self.assert_stops_without_a_word()

    def test_a_client_that_had_connected_but_was_not_accepted_yet_is_read_too(self):
        sink, _ = self.holder("sink")
        with self.signalled_while_frozen():
            for number in range(50):
                late = self.connect(hello=False)
                late.start_request("hello", version=1)
                late.start_post("sink", number)
        self.assertEqual(sorted(self.read_to_the_end(sink)), list(range(50)))
        self.assert_stops_without_a_word()

    def test_a_call_that_an_isolate_is_working_on_gets_its_reply(self):
        client, _ = self.holder("started")
        self.spawn(client, """
            local iso = require "isoport"
            iso.register("slow", iso.port(function()
              iso.send("started", true)
              iso.sleep(200)
              return ("x"):rep(1 << 20)
            end))
        """)
        call = client.start_call("slow", None)
        client.receive()
        self.begin_stop()
        self.assertEqual(client.value(call), "x" * KIB * KIB)
        self.assert_stops_without_a_word()

    def test_a_script_that_takes_messages_with_receive_finishes_the_last_one_too(self):
        self.configure({"relay": RELAY, "front": """
            local iso = require "isoport"
            local inbox = iso.port()
            iso.register("front", inbox)
            while true do
              local number = inbox:receive()
              iso.sleep(20)
              iso.send("relay", number)
            end
        """})
        sink, _ = self.holder("sink")
        self.post_all("front", range(5))
        self.begin_stop()
        self.assertEqual(self.read_to_the_end(sink), list(range(5)))
        self.assert_stops_without_a_word()

    def test_a_process_answers_its_call_and_may_send_meanwhile(self):
        self.spawn(self.connect(), ECHO)
        (server, _), caller = self.holder("server"), self.connect()
        call = caller.start_call("server", 1)
        delivery = server.receive()
        self.begin_stop()
        self.wait_for_refusals(caller, server)
        server.reply(delivery, server.call("echo", 2))
        self.assertEqual(caller.value(call), 2)
        self.assert_stops_without_a_word()

    def test_a_pool_of_processes_drains_and_passes_its_work_on(self):
        (sink, _), worker = self.holder("sink"), self.connect(reports=True)
        self.spawn(sink, RELAY)
        worker.request("register", name="jobs", port=worker.open(), kind="pool", concurrency=1)
        self.post_all("jobs", range(20))
        self.begin_stop()
        self.wait_for_refusals(sink, worker)
        for number in range(1, 21):
            worker.post("relay", worker.receive().message)
            worker.send(wire.FINISHED, number, 1)
        self.assertEqual(self.read_to_the_end(sink), list(range(20)))
        self.assert_stops_without_a_word()

    def test_a_service_that_ends_meanwhile_restarts_for_the_rest_of_its_queue(self):
        self.configure({"front": {"restart": "always", "script": """
            local iso = require "isoport"
            iso.register("front", iso.port(function(number)
              iso.send("sink", number)
              if number == 2 then iso.current():kill("before_next_event") end
            end))
        """}})
        (sink, _), sender = self.holder("sink"), self.connect()
        sender.call("front", 0)
        with self.signalled_while_frozen():
            sender.write(b"".join(wire.frame(wire.POST, 0, "front", None, n) for n in range(1, 6)))
        self.assertEqual(self.read_to_the_end(sink), list(range(6)))
        self.assertEqual(self.daemon.wait(), 0)
        self.assertNotIn("stopped with", self.daemon.log)

    def test_early_input_that_flow_control_holds_back_is_accepted_however_late(self):
        self.start_daemon(mailbox_size="4KiB")
        (slow, port), sender = self.throttled(), self.connect(stop_at_refusal=True)
        sender.write(b"".join(wire.frame(wire.POST, 0, port, None, [n, bytes(KIB)]) for n in range(20)))
        self.begin_stop()
        self.wait_for_refusals(slow)
        slow.start_request("throttle", on=False)
        self.assertEqual([number for number, _ in self.read_to_the_end(slow)], list(range(20)))
        self.assertEqual(self.daemon.wait(), 0)
        self.assertNotIn("stopped with", self.daemon.log)

    def test_the_totals_of_a_clean_stop_are_logged_on_request(self):
        self.launch_daemon(ISOPORTD, env={"ISOPORT_LOG_TOTALS": 1})
        self.spawn(self.connect(), ECHO)
        self.post_all("echo", range(3))
        self.begin_stop()
        self.assertEqual(self.totals(), (0, 0, 0, 3, 3, 0))


class Refused(StopTest):
    def hold_the_stop(self):
        """Keeps the stop in its first step, until the function that this returns is called."""
        server, port = self.holder()
        self.connect().start_call(port, None)
        delivery = server.receive()
        return lambda: server.reply(delivery, None)

    def test_a_client_that_handles_no_message_can_start_no_work(self):
        self.configure({"echo": ECHO})
        release, client = self.hold_the_stop(), self.connect("eager")
        self.begin_stop()
        self.wait_for_refusals(client)
        with self.refused("closed", REFUSAL):
            client.post("echo", 1)
        with self.refused("closed", REFUSAL) as error:
            client.call("echo", 1)
        self.assertIs(error["delivered"], False)
        with self.refused("closed", REFUSAL):
            self.spawn(client, "")
        for method, params in ("start", {"name": "echo"}), ("reload", {}):
            with self.refused("closed", "the daemon is stopping"):
                client.request(method, **params)
        self.assertEqual(client.request("status")["isolates"], 1)
        release()
        self.assertEqual(self.totals(), (0, 0, 2, 0, 0, 0))
        self.assertIn(f"refused a message from client (eager): closed: {REFUSAL}", self.log_lines()[0])

    def test_a_process_may_send_only_until_it_has_finished_its_post(self):
        release, (sink, _), worker = self.hold_the_stop(), self.holder("sink"), self.connect(reports=True)
        sink.post(worker.open(), None)
        worker.receive()
        self.begin_stop()
        self.wait_for_refusals(sink, worker)
        worker.post("sink", "during")
        worker.send(wire.FINISHED, 1, 1)
        with self.refused("closed", REFUSAL):
            worker.post("sink", "after")
        release()
        self.assertEqual(self.read_to_the_end(sink), ["during"])
        self.assertEqual(self.totals(), (0, 0, 1, 2, 2, 0))

    def test_a_sender_that_never_pauses_does_not_hold_up_the_stop(self):
        (sink, port), sender, idle = self.holder(), self.connect(), self.connect()
        batch = wire.frame(wire.POST, 0, port, None, bytes(4 * KIB)) * 16

        def flood():
            with contextlib.suppress(OSError, EOFError):
                while True:
                    sender.write(batch)
                    sender.request("status")

        thread = threading.Thread(target=flood)
        thread.start()
        self.addCleanup(thread.join)
        self.wait_until(lambda: self.rows("ports", id=port)[0]["queued"] > 500, "a backlog")
        self.begin_stop()
        self.wait_for_refusals(idle)
        self.daemon.wait_for_output(REFUSAL)
        arrived = len(self.read_to_the_end(sink))
        totals = self.totals()
        self.assertEqual((totals.accepted, totals.finished), (arrived, arrived))

    def test_input_that_is_still_unread_at_the_end_is_counted(self):
        self.start_daemon(mailbox_size="4KiB")
        (slow, port), sender = self.throttled(), self.connect(stop_at_refusal=True)
        sender.write(b"".join(wire.frame(wire.POST, 0, port, None, bytes(KIB)) for _ in range(50)))
        self.begin_stop()
        self.wait_for_refusals(slow)
        self.daemon.stop()
        totals = self.totals()
        self.assertEqual((totals.finished, totals.unfinished + totals.refused), (0, 50))

    def test_an_isolates_sockets_take_no_new_connection_or_datagram_but_open_ones_go_on(self):
        release, (sink, _) = self.hold_the_stop(), self.holder("sink")
        self.spawn(sink, """
            local iso, net = require "isoport", require "isoport.net"
            local server, datagrams = net.listen("127.0.0.1:0"), net.udp("127.0.0.1:0")
            iso.send("sink", {server.address, datagrams.address})
            local peer = server:accept()
            iso.send("sink", "accepted")
            iso.send("sink", peer:read_line())
            iso.send("sink", select(2, pcall(server.accept, server, 0)).code)
            iso.send("sink", select(2, pcall(datagrams.receive, datagrams, 0)).code)
        """, grants={"listen": ["127.0.0.1:*"]})
        stream, datagram = [("127.0.0.1", int(text.rpartition(":")[2])) for text in sink.receive().message]
        with socket.create_connection(stream) as early, socket.socket(type=socket.SOCK_DGRAM) as udp:
            self.assertEqual(sink.receive().message, "accepted")
            self.begin_stop()
            self.wait_for_refusals(sink)
            udp.sendto(b"late", datagram)
            with socket.create_connection(stream):
                early.sendall(b"still here\n")
                self.assertEqual([sink.receive().message for _ in range(3)],
                                 ["still here", "timeout", "timeout"])
        release()
        self.assert_stops_without_a_word()


class Unfinished(StopTest):
    def test_the_log_counts_what_each_receiver_did_not_finish(self):
        self.start_daemon(stop_timeout=SHORT_STOP)
        (deaf, _), client, worker = self.holder("deaf"), self.connect(), self.connect("idler", reports=True)
        self.spawn(client, """
            local iso = require "isoport"
            iso.register("sleeper", iso.port(function() iso.sleep(3600000) end))
        """, name="sleeper")
        self.control(client, "pause", self.spawn(client, ECHO, name="napper"), token=1)
        self.spawn(client, """
            local iso = require "isoport"
            iso.register("spinner", iso.port(function() end))
            while true do end
        """, name="spinner", wait=False)
        self.spawn(client, "while true do end", name="mute", wait=False)
        self.wait_for_name("spinner")
        call = client.start_call("echo", None)
        self.settle(client)
        self.post_all("echo", [1, 2])
        self.post_all("spinner", [1])
        self.post_all("sleeper", [1, 2, 3])
        self.post_all(worker.open(), range(4))
        self.post_all("deaf", [bytes(10 * KIB)] * 100)
        began = now_ms()
        self.begin_stop()
        totals = self.totals()
        self.assertGreaterEqual(now_ms() - began, 1800)
        self.assertEqual(client.result(call).code, "closed")
        missed = 100 - len(self.read_to_the_end(deaf))
        self.assertEqual(totals, (10 + missed, 1, 0, 110, 100 - missed, 10 + missed))
        self.assertCountEqual([line for line in self.log_lines() if "over a second" not in line], [
            "stopping: killed isolate (napper), which was paused",
            "2 dead letters, undelivered to isolate (napper): its receiver ended",
            f"stopping: killed isolate (spinner), {LATE}",
            "1 dead letter, undelivered to isolate (spinner): its receiver ended",
            f"stopping: killed isolate (sleeper), {LATE}",
            "3 dead letters, unfinished by isolate (sleeper): its receiver ended",
            f"stopping: killed isolate (mute), {LATE}",
            f"stopping: disconnected client (idler), {LATE}",
            "4 dead letters, unfinished by client (idler): its receiver disconnected",
            f"stopping: disconnected client (deaf), {LATE}",
            f"{missed} dead letters, undelivered to client (deaf): its receiver disconnected"])

    def test_what_waits_in_the_queue_of_a_name_is_counted_for_that_name(self):
        self.configure({"absent": 'require("isoport").port(function() end)', "echo": ECHO})
        (worker, port), caller = self.holder(), self.connect()
        worker.request("register", name="jobs", port=port, kind="pool", concurrency=1)
        calls = [caller.start_call("jobs", number) for number in range(4)]
        caller.call("echo", None)
        self.cli_output("pause", "echo")
        self.post_all("absent", range(2))
        self.post_all("echo", range(5))
        self.begin_stop()
        self.wait_for_refusals(caller)
        self.daemon.stop()
        self.assertEqual([caller.result(call).code for call in calls], ["closed"] * 4)
        self.assertEqual(self.totals(), (7, 4, 0, 7, 0, 7))
        for count, name in (2, "absent"), (5, "echo"):
            self.assertIn(f'{count} dead letters, undelivered to the name "{name}": '
                          f"the isolate {name} has stopped, with the daemon", self.log_lines())

    def test_posts_in_progress_at_isolates_that_the_stop_kills_bounce_before_their_sender_is_cut_off(self):
        sender, bounce = self.holder("sender")
        for number in range(20):
            handle = self.spawn(sender, f"""
                local iso, heap = require "isoport", {{}}
                for index = 1, 20000 do heap[index] = {{}} end
                iso.register("s{number}", iso.port(function()
                  iso.send("sender", #heap)
                  iso.sleep(3600000)
                end))
            """)
            sender.post(f"s{number}", number, bounce=bounce)
            sender.receive()
            self.control(sender, "pause", handle)
        self.begin_stop()
        self.assertCountEqual([each["message"] for each in self.read_to_the_end(sender)], range(20))
        self.assertEqual(self.totals(), (20, 0, 0, 40, 20, 20))

    def test_a_second_signal_cuts_the_wait_short(self):
        _, port = self.throttled("slow")
        self.post_all(port, range(7))
        self.begin_stop()
        self.daemon.stop()
        self.assertEqual(self.totals(), (7, 0, 0, 7, 0, 7))
        self.assertEqual(self.log_lines(), [
            "stopping: disconnected client (slow), which had not finished at the second signal",
            "7 dead letters, undelivered to client (slow): its receiver disconnected"])

    def test_what_a_receiver_leaves_behind_during_the_stop_is_counted_apart_from_earlier_losses(self):
        (earlier, first), (slow, port), idle = self.throttled(), self.throttled(), self.connect()
        self.post_all(first, range(2))
        self.disconnect(earlier)
        self.post_all(port, range(7))
        self.begin_stop()
        self.wait_for_refusals(idle)
        slow.close()
        self.assertEqual(self.totals(), (7, 0, 0, 9, 0, 9))

    def test_of_many_receivers_the_log_names_some_and_sums_up_the_rest(self):
        for _ in range(60):
            client, port = self.throttled()
            client.post(port, 1)
            client.post(port, 2)
        self.begin_stop()
        self.daemon.stop()
        self.assertEqual(self.totals(), (120, 0, 0, 120, 0, 120))
        self.assertEqual(self.daemon.log.count("stopping: disconnected client"), 50)
        self.assertIn("10 more isolates and clients were ended before they had finished", self.daemon.log)
