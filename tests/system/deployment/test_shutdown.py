"""SIGTERM: what still gets through, and what the log says of the rest."""

import contextlib
import json
import os
import re
import signal
import threading

import pytest

import wire
from harness import ISOPORTD
from protocol_case import ECHO, KIB, NEVER, ProtocolTest, now_ms

pytestmark = [pytest.mark.tsan, pytest.mark.transport]

RELAY = """
    local iso = require "isoport"
    iso.register("relay", iso.port(function(message) iso.send("sink", message) end))
"""


class StopTest(ProtocolTest):
    limits = {"send_timeout": NEVER, "call_timeout": NEVER}

    def configure(self, **scripts):
        isolates = {name: {"script": self.write_lua(source).name} for name, source in scripts.items()}
        config = self.write_file("isoport.json", json.dumps({"isolates": isolates}))
        self.launch_daemon(ISOPORTD, "--config", config)

    def begin_stop(self):
        self.began = now_ms()
        self.daemon.send_signal(signal.SIGTERM)
        self.wait_until(lambda: not os.path.exists(self.socket_path), "the socket to go")

    def assert_stops_in_time(self):
        self.assertEqual(self.daemon.wait(), 0)
        self.assertLess(now_ms() - self.began, 5000)

    def read_to_the_end(self, client):
        with contextlib.suppress(EOFError):
            while True:
                client.read_frame()
        return [delivery.message for delivery in client.deliveries]

    def post_all(self, to, messages):
        sender = self.connect()
        for message in messages:
            sender.send(wire.POST, 0, to, None, message)
        sender.request("sync")

    @contextlib.contextmanager
    def signalled_while_frozen(self):
        """What the block sends is waiting in the kernel when the daemon learns that it is to stop."""
        self.daemon.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.daemon.pid, os.WSTOPPED)
        try:
            yield
        finally:
            self.began = now_ms()
            self.daemon.send_signal(signal.SIGTERM)
            self.daemon.send_signal(signal.SIGCONT)


class Delivered(StopTest):
    def assert_stops_without_a_word(self):
        self.assert_stops_in_time()
        self.assertEqual(self.daemon.log, "")

    def test_a_client_that_reads_late_gets_all_that_was_queued_and_then_the_reason(self):
        (reader, port), idle = self.holder(), self.connect()
        messages = [[number, "x" * 16 * KIB] for number in range(200)]
        self.post_all(port, messages)
        self.begin_stop()
        self.assert_fatal(idle, "disconnected", "stopping")
        self.assertEqual([number for number, _ in self.read_to_the_end(reader)], list(range(200)))
        self.assert_fatal(reader, "disconnected", "stopping")
        self.assert_stops_without_a_word()

    def test_a_listener_that_was_frozen_prints_all_that_was_queued(self):
        listener, idle = self.start_cli("listen", "sink", "--count", 200), self.connect()
        self.wait_for_name("sink")
        listener.send_signal(signal.SIGSTOP)
        self.post_all("sink", ["x" * 16 * KIB] * 200)
        self.begin_stop()
        self.assert_fatal(idle, "disconnected")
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
        self.configure(relay=RELAY)
        (sink, _), sender = self.holder("sink"), self.connect()
        sender.call("relay", 0)
        with self.signalled_while_frozen():
            sender.write(b"".join(wire.frame(wire.POST, 0, "relay", None, n) for n in range(1, 100)))
        self.assertEqual(self.read_to_the_end(sink), list(range(100)))
        self.assert_stops_without_a_word()

    def test_what_one_isolate_passes_to_another_gets_through(self):
        self.configure(relay=RELAY, front="""
            local iso = require "isoport"
            iso.register("front", iso.port(function(number)
              iso.sleep(10)
              iso.call("relay", number)
            end, {serial = true}))
        """)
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

    def test_a_sender_that_never_pauses_is_dismissed_and_nothing_accepted_is_lost(self):
        (sink, port), sender = self.holder(), self.connect()
        batch = wire.frame(wire.POST, 0, port, None, bytes(4 * KIB)) * 16

        def flood():
            with contextlib.suppress(OSError, EOFError):
                while True:
                    sender.write(batch)

        thread = threading.Thread(target=flood)
        thread.start()
        self.addCleanup(thread.join)
        self.wait_until(lambda: self.rows("ports", id=port)[0]["queued"] > 500, "a backlog")
        self.begin_stop()
        thread.join()
        self.assertGreater(len(self.read_to_the_end(sink)), 500)
        self.assert_stops_without_a_word()


class Undelivered(StopTest):
    def test_the_log_counts_what_each_receiver_did_not_get(self):
        (deaf, _), client = self.holder("deaf"), self.connect()
        self.control(client, "pause", self.spawn(client, ECHO, name="napper"), token=1)
        self.spawn(client, """
            local iso = require "isoport"
            iso.register("spinner", iso.port(function() end))
            while true do end
        """, name="spinner", wait=False)
        self.spawn(client, "while true do end", name="mute", wait=False)
        self.wait_for_name("spinner")
        client.start_call("echo", None)
        self.settle(client)
        self.post_all("echo", [1, 2])
        self.post_all("spinner", [1])
        self.post_all("deaf", [bytes(10 * KIB)] * 100)
        self.begin_stop()
        self.assert_stops_in_time()
        missed = 100 - len(self.read_to_the_end(deaf))
        self.assertCountEqual(re.findall(r"stopping: (.*)", re.sub(r"\d+ \(", "(", self.daemon.log)), [
            "3 messages undelivered to isolate (napper), which was paused",
            "1 message undelivered to isolate (spinner), which did not finish in time",
            "killed isolate (mute), which did not finish in time",
            f"{missed} messages undelivered to client (deaf, pid {os.getpid()}), which did not read in time"])

    def test_what_waits_in_the_queue_of_a_name_is_counted_for_that_name(self):
        self.configure(absent='require("isoport").port(function() end)', echo=ECHO)
        (worker, port), caller = self.holder(), self.connect()
        worker.request("register", name="jobs", port=port, kind="pool", concurrency=1)
        calls = [caller.start_call("jobs", number) for number in range(4)]
        caller.call("echo", None)
        self.cli_output("pause", "echo")
        self.post_all("absent", range(2))
        self.post_all("echo", range(5))
        self.begin_stop()
        self.assertEqual([caller.result(call).code for call in calls[1:]], ["closed"] * 3)
        self.assert_stops_in_time()
        self.assertCountEqual(re.findall(r"stopping: (.*)", re.sub(r"\d+ \(", "(", self.daemon.log)), [
            '2 messages undelivered to the name "absent", which had no holder ready',
            '3 messages undelivered to the name "jobs", which had no holder ready',
            "5 messages undelivered to isolate (echo), which was paused"])

    def test_a_second_signal_cuts_the_wait_short(self):
        _, port = self.throttled("slow")
        self.post_all(port, range(7))
        self.begin_stop()
        self.assertEqual(self.daemon.stop(), 0)
        self.assertLess(now_ms() - self.began, 3000)
        self.assertRegex(self.daemon.log, r"\A.*: 7 messages undelivered to client \d+ \(slow.*\n\Z")

    def test_what_a_receiver_leaves_behind_during_the_stop_is_counted(self):
        (slow, port), idle = self.throttled(), self.connect()
        self.post_all(port, range(7))
        self.begin_stop()
        self.assert_fatal(idle, "disconnected")
        slow.close()
        self.assert_stops_in_time()
        self.assertIn("7 messages undelivered to ports that closed meanwhile", self.daemon.log)

    def test_of_many_receivers_the_log_names_some_and_sums_up_the_rest(self):
        for _ in range(60):
            client, port = self.throttled()
            client.post(port, 1)
            client.post(port, 2)
        self.begin_stop()
        self.daemon.stop()
        self.assertEqual(self.daemon.log.count("2 messages undelivered to client"), 50)
        self.assertIn("10 more were ended likewise, with 20 messages undelivered", self.daemon.log)
