"""What serve, listen and the other commands tell the daemon about the posts that they get, and how a slow
receiver holds `post -` back."""

import contextlib
import json
import os
import re
import select
import signal
import socket
import subprocess
import time

import pytest

from cli_case import CommandTest
from harness import DEADLINE

pytestmark = pytest.mark.transport

# Notes its message, waits until the file go.MESSAGE or go exists, and fails for the message 13.
GATED = ('read n; echo $n >> started; until [ -e go ] || [ -e go.$n ]; do sleep 0.01; done; '
         '[ $n != 13 ] || { echo unlucky >&2; exit 3; }')


class ReportsTest(CommandTest):
    def assert_counts(self, finished, dead_letters):
        def counts():
            status = self.status()
            return status["finished"], status["dead_letters"]
        self.wait_until(lambda: sum(counts()) >= finished + dead_letters, "the posts to end")
        self.assertEqual(counts(), (finished, dead_letters))

    def post_all(self, name, messages, **options):
        for message in messages:
            self.observer.post(name, message, **options)

    def bounces(self, count):
        notes = [self.observer.receive().message for _ in range(count)]
        return sorted((note["message"], note["reason"], note.get("delivered")) for note in notes)

    def join_pool(self, name):
        """A simple client, for which a post is finished when it is written."""
        client = self.connect()
        client.request("register", name=name, port=client.open(), kind="pool")
        return client


class Serve(ReportsTest):
    def serve(self, *options):
        server = self.start_cli("serve", "work", *options, "--", "sh", "-c", GATED)
        self.addCleanup(server.stop)
        self.wait_for_name("work")
        return server

    def wait_for_started(self, numbers):
        path = self.folder / "started"
        self.wait_until(lambda: path.exists() and len(path.read_text().split()) >= len(numbers))
        self.assertEqual(sorted(map(int, path.read_text().split())), numbers)

    def test_a_post_is_finished_when_its_command_exits(self):
        self.serve()
        self.post_all("work", [1, 2])
        self.wait_for_started([1])
        self.assert_counts(0, 0)
        self.write_file("go.1", "")
        self.wait_for_started([1, 2])
        self.assert_counts(1, 0)

    def test_a_post_whose_command_fails_is_a_dead_letter(self):
        server = self.serve()
        self.write_file("go", "")
        self.post_all("work", [12, 13, 14], bounce=self.observer.open())
        self.assertEqual(self.bounces(1), [(13, "failed", None)])
        self.assert_counts(2, 1)
        self.wait_until(lambda: "sh exited with status 3: unlucky" in self.daemon.log)
        self.assertEqual(server.stderr, "isoport: failed: sh exited with status 3: unlucky\n")

    def test_a_member_has_no_more_posts_than_jobs_and_a_late_member_gets_the_backlog(self):
        self.serve("--pool", "--jobs", "2")
        self.post_all("work", range(10))
        self.wait_for_started([0, 1])
        self.write_file("go.0", "")
        self.wait_for_started([0, 1, 2])
        late = self.join_pool("work")
        self.assertEqual([late.receive().message for _ in range(7)], list(range(3, 10)))

    def test_a_stop_fails_what_runs_and_returns_what_has_not_started(self):
        server = self.serve()
        self.post_all("work", range(300), bounce=self.observer.open())  # more than serve's own backlog
        self.wait_for_started([0])
        self.assertEqual(server.stop(), 0)
        self.assertEqual(self.bounces(300),
                         [(0, "failed", None)] + [(number, "closed", False) for number in range(1, 300)])
        self.assert_counts(0, 300)

    def test_a_member_that_stops_leaves_what_it_has_not_started_to_another(self):
        server = self.serve("--pool", "--jobs", "3")
        self.wait_until(lambda: server.sleeps_for(0.02))
        server.send_signal(signal.SIGSTOP)
        self.post_all("work", range(3))
        other = self.join_pool("work")
        server.send_signal(signal.SIGTERM)
        self.assertEqual(server.stop(signal.SIGCONT), 0)
        self.assertEqual([other.receive().message for _ in range(3)], [0, 1, 2])
        self.assertEqual(server.stderr,
                         "isoport: stopped with at least 3 posts to work not run, and returned to the pool\n")
        self.assertFalse((self.folder / "started").exists())
        self.assert_counts(3, 0)


class Listen(ReportsTest):
    def test_a_listener_with_a_count_returns_the_rest_to_its_pool(self):
        listener = self.start_listener("work", "--pool", "--count", "3")
        listener.send_signal(signal.SIGSTOP)
        self.post_all("work", range(100))
        other = self.join_pool("work")
        self.assertEqual((listener.stop(signal.SIGCONT), listener.lines), (0, ["0", "1", "2"]))
        self.assertEqual([other.receive().message for _ in range(97)], list(range(3, 100)))
        self.assert_counts(100, 0)

    def test_a_post_whose_line_cannot_be_written_is_not_finished(self):
        with open("/dev/full", "wb") as full:
            listener = self.start_listener("work", stdout=full)
        listener.send_signal(signal.SIGSTOP)
        self.post_all("work", [1, 2], bounce=self.observer.open())
        self.assertEqual(listener.stop(signal.SIGCONT), 1)
        self.assertEqual(self.bounces(2), [(1, "closed", False), (2, "closed", False)])
        self.assert_counts(0, 2)

    def start_blocked_listener(self, messages):
        listener = self.start_listener("work", "--pool", stdout=subprocess.PIPE)
        self.addCleanup(listener.popen.stdout.close)
        self.post_all("work", messages)
        self.wait_until(lambda: self.status()["finished"] and listener.sleeps_for(0.05))
        return listener

    def test_a_blocked_listener_has_finished_just_what_it_wrote_and_a_signal_returns_the_rest(self):
        messages = [[number, "x" * 500] for number in range(300)]
        listener = self.start_blocked_listener(messages)
        other = self.join_pool("work")
        self.assertEqual(listener.stop(signal.SIGTERM), -signal.SIGTERM)
        printed = [json.loads(line) for line in listener.popen.stdout]
        self.assertLess(len(printed), 300)
        self.assertEqual(printed + [other.receive().message for _ in messages[len(printed):]], messages)
        self.assert_counts(300, 0)

    def test_a_signal_while_it_joins_a_pool_returns_the_backlog_that_it_was_sent(self):
        other = self.connect(reports=True)
        other.request("register", name="work", port=other.open(), kind="pool", concurrency=1)
        self.post_all("work", range(10))
        with socket.socket(socket.AF_UNIX) as relay, socket.socket(socket.AF_UNIX) as daemon:
            relay.bind(str(self.folder / "relay.sock"))
            relay.listen()
            relay.settimeout(DEADLINE)
            daemon.connect(self.socket_path)
            listener = self.start_cli("listen", "work", "--pool", "--socket", "relay.sock",
                                      env={"ISOPORT_TRANSPORT": "socket"})
            with relay.accept()[0] as client:
                while data := (source := select.select([client, daemon], [], [], DEADLINE)[0][0]).recv(65536):
                    (daemon if source is client else client).sendall(data)
                    if b"register" in data:
                        self.wait_until(lambda: self.rows("names", queued=0) and
                                        not any(row["queued"] for row in self.rows("clients")))
                        listener.send_signal(signal.SIGTERM)
                        break
                with contextlib.suppress(ConnectionError):  # the listener leaves with deliveries unread
                    client.sendall(daemon.recv(65536))
                    while data := client.recv(65536):
                        daemon.sendall(data)
        self.assertEqual((listener.wait(), listener.lines), (-signal.SIGTERM, []))
        self.wait_until(lambda: len(self.rows("names")[0]["ports"]) == 1)
        self.assertEqual((self.rows("names")[0]["queued"], self.status()["dead_letters"]), (9, 0))

    def test_a_blocked_listener_leaves_the_backlog_to_a_member_that_joins_later(self):
        messages = [[number, "x" * 500] for number in range(1000)]
        self.start_blocked_listener(messages)
        other = self.join_pool("work")
        while other.receive().message != messages[-1]:
            pass
        holders = self.observer.request("inspect", name="work")["registration"]["holders"]
        self.assertEqual((holders[0]["name"], holders[0]["concurrency"]), ("isoport", 256))
        self.assertLessEqual(holders[0]["work"], 256)

    def test_a_line_that_is_cut_short_goes_to_nobody_else(self):
        listener = self.start_blocked_listener(["first", "x" * 1_000_000, "last"])
        self.assertEqual(listener.popen.stdout.read(10), b'"first"\n"x')
        other = self.join_pool("work")
        self.assertEqual(listener.stop(signal.SIGINT), -signal.SIGINT)
        self.assertEqual(other.receive().message, "last")
        self.assert_counts(2, 1)
        self.wait_until(lambda: "only a part of its line" in self.daemon.log)

    def test_a_subscriber_says_what_it_missed_though_nothing_follows_also_after_a_restart(self):
        limits = {"mailbox_size": "64KiB", "message_size": "16KiB"}
        self.start_daemon(**limits)
        listener = self.start_listener("news", "--topic")
        for round in (1, 2):
            listener.send_signal(signal.SIGSTOP)
            self.post_all("news", ["x" * 10_000] * 200)
            listener.send_signal(signal.SIGCONT)
            self.wait_until(lambda: len(listener.lines) + sum(
                map(int, re.findall(r"missed (\d+) messages to news", listener.stderr))) == 200 * round)
            self.assertEqual(listener.stderr.count("missed"), round)
            self.assertNotIn("null", listener.lines)
            self.daemon.kill()
            self.start_daemon(**limits)
            self.wait_for_name("news")


class OtherCommands(ReportsTest):
    def test_they_leave_nothing_unfinished(self):
        self.assertEqual(len(self.lua_lines("for number = 1, 1000 do print(number) end")), 1000)
        self.spawn_lua('local iso = require "isoport" iso.register("idle", iso.port(function() end))',
                       "--name", "idle")
        for command in (("ping", "idle"), ("events",), ("trace", "--for", "10ms"), ("stop", "idle"),
                        ("watch", 12345)):
            self.assertEqual(self.run_cli(*command).returncode, 0)
        self.wait_until(lambda: len(self.rows("clients")) == 1)
        status = self.status()
        self.assertEqual((status["finished"], status["dead_letters"]), (status["accepted"], 0))
        self.assertNotIn("dead letter", self.daemon.log)


class PostStream(ReportsTest):
    def start_stream(self, lines, *options):
        with self.write_file("input", "".join(f"{json.dumps(line)}\n" for line in lines)).open() as source:
            return self.start_cli("post", "work", "-", *options, stdin=source)

    def test_no_message_is_accepted_after_one_that_was_refused(self):
        self.start_daemon(mailbox_size="64KiB", message_size="32KiB")
        receiver = self.connect()
        receiver.open("work")
        receiver.request("throttle", on=True)
        for options in (("--timeout", "0"), ("--timeout", "10ms")):
            # The fourth large message does not fit, though all the small ones behind it would.
            poster = self.start_stream(["x" * 20_000] * 4 + list(range(20)), *options)
            poster.wait()
            self.assert_error(poster, 1, "full", "(3 messages were accepted)")
            receiver.request("throttle", on=False)
            self.assertEqual([len(receiver.receive().message) for _ in range(3)], [20_000] * 3)
            self.observer.post("work", "end")
            self.assertEqual(receiver.receive().message, "end")
            receiver.request("throttle", on=True)

    def test_a_slow_but_steady_reader_of_listen_holds_the_stream_back(self):
        self.start_daemon(mailbox_size="64KiB", message_size="8KiB", send_timeout="1s")
        messages = [[number, "x" * 1000] for number in range(3000)]
        listener = self.start_listener("work", "--count", len(messages), stdout=subprocess.PIPE)
        self.addCleanup(listener.popen.stdout.close)
        poster = self.start_stream(messages)
        slow_until, printed = time.monotonic() + 3.5, b""  # past send_timeout and the library's 2 s
        while time.monotonic() < slow_until:
            printed += os.read(listener.popen.stdout.fileno(), 4096)
            time.sleep(0.1)
        self.assertIsNone(poster.returncode)
        printed += listener.popen.stdout.read()
        self.assertEqual((poster.wait(), poster.stderr), (0, ""))
        self.assertEqual([json.loads(line) for line in printed.splitlines()], messages)
        self.assert_counts(len(messages), 0)
        self.assertNotIn("stopped reading", self.daemon.log)

    def test_the_count_is_exact_when_the_daemon_stops_while_the_stream_waits(self):
        self.start_daemon(mailbox_size="64KiB", message_size="32KiB", send_timeout="1h", stop_timeout="100ms")
        receiver = self.connect()
        receiver.open("work")
        receiver.request("throttle", on=True)
        poster = self.start_stream(["x" * 20_000] * 400)
        self.wait_until(lambda: self.observer.request("inspect", name="work")["waited_on_by"], "it to wait")
        self.assertEqual(self.daemon.stop(), 0)
        poster.wait()
        self.assert_error(poster, 1, "closed", "(3 messages were accepted)")
        self.assertIn("accepted 3, finished 0, dead letters 3", self.daemon.log)

    def test_a_refusal_is_the_error_even_if_it_is_read_together_with_the_disconnection(self):
        self.start_daemon(mailbox_size="64KiB", send_timeout="1h", stop_timeout="100ms")
        receiver = self.connect()
        receiver.open("work")
        receiver.request("throttle", on=True)
        poster = self.start_cli("post", "work", "-")
        poster.write(f"{json.dumps('x' * 20_000)}\n" * 4)
        self.wait_until(lambda: self.observer.request("inspect", name="work")["waited_on_by"], "it to wait")
        poster.send_signal(signal.SIGSTOP)
        self.assertEqual(self.daemon.stop(), 0)
        poster.send_signal(signal.SIGCONT)
        poster.wait()
        self.assert_error(poster, 1, "closed", "(3 messages were accepted)")
