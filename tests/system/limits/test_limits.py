"""Each limit can be set, holds exactly, and is named by the error that passing it gives."""

import os

import pytest

import wire
from harness import ISOPORTD
from protocol_case import ECHO, KIB, NEVER, ProtocolTest, sized
from wire import FOREVER
from word_size import DEFAULT_MEMORY

pytestmark = pytest.mark.transport


class Settings(ProtocolTest):
    def test_the_defaults_are_those_of_the_manual(self):
        self.memory_limit = None
        limits = self.status()["limits"]
        expected = {"message_size": 8 << 20, "mailbox_size": 16 << 20, "isolate_memory": 64 << 20,
                    "ports": 100_000, "requests": 100_000, "events": 10_000, "send_timeout": 5000,
                    "call_timeout": 5000, "isolates": 200_000, "clients": 16_384,
                    "user_descriptors": 1024, "user_memory": 256 << 20, "stop_timeout": 5000}
        self.assertEqual({key: limits[key] for key in expected}, expected)
        # These tests may run in a container. test_cgroup.py has the exact values, with and without one.
        self.assertLessEqual(limits["memory"], DEFAULT_MEMORY)

    def test_status_and_hello_report_the_limits_that_were_set(self):
        self.start_daemon(message_size="1KiB", mailbox_size="1.5MiB", send_timeout="250ms", call_timeout="2s",
                          ports=7, memory="1GiB")
        expected = {"message_size": KIB, "mailbox_size": 1536 * KIB, "send_timeout": 250,
                    "call_timeout": 2000, "ports": 7, "memory": 1 << 30}
        self.assertEqual({key: self.status()["limits"][key] for key in expected}, expected)
        keys = ("message_size", "mailbox_size", "send_timeout_ms", "call_timeout_ms")
        self.assertEqual([self.observer.hello[key] for key in keys], [KIB, 1536 * KIB, 250, 2000])

    def test_a_bad_setting_is_a_usage_error_that_names_it(self):
        cases = [("--limit", setting, setting.partition("=")[0]) for setting in (
            "mailbox=1MiB", "ports", "ports=", "ports=many", "ports=-1", "ports=1.5", "ports=1KiB",
            "message_size=8MB", "message_size=0", "message_size=64GiB", "mailbox_size=0", "clients=0",
            "memory=99999999999999999999", "send_timeout=5", "call_timeout=1MiB", "stop_timeout=99ms")]
        cases += [("--workers", value, "workers") for value in ("0", "-1", "two", "")]
        for option, value, word in cases:
            with self.subTest(value):
                result = self.run_program(ISOPORTD, "--socket", self.socket_path, option, value, deadline=10)
                self.assertEqual(result.returncode, 2, result)
                self.assertIn(word, result.stderr)
                self.assertFalse(os.path.exists(self.socket_path))


class Limits(ProtocolTest):
    limits = {"call_timeout": NEVER}

    def test_message_size_bounds_posts_and_calls(self):
        self.start_daemon(message_size=KIB)
        client, port = self.holder()
        client.post(port, sized(KIB))
        for send in (client.post, client.call):
            with self.refused("too_large", "message_size"):
                send(port, sized(KIB + 1))
        self.assertEqual(len(self.drain(client)), 1)

    def test_message_size_bounds_replies(self):
        self.start_daemon(message_size=KIB)
        (callee, port), caller = self.holder(), self.connect()
        calls = [caller.start_call(port, None) for _ in range(2)]
        callee.reply(callee.receive(), sized(KIB))
        callee.reply(callee.receive(), sized(KIB + 1))
        self.assertEqual(len(caller.value(calls[0])), KIB - 5)
        with self.refused("too_large", "message_size"):
            caller.value(calls[1])

    def test_a_message_larger_than_mailbox_size_is_too_large(self):
        self.start_daemon(mailbox_size="64KiB", send_timeout=NEVER)
        client, port = self.holder()
        for send in (client.post, client.call):
            with self.refused("too_large", "mailbox_size"):
                send(port, sized(64 * KIB + 1))

    def test_ports_bounds_each_handlers_open_ports(self):
        self.start_daemon(ports=3)
        client = self.connect()
        ports = [client.open() for _ in range(3)]
        with self.refused("limit", "ports", "3"):
            client.open()
        self.connect().open()
        client.request("close", port=ports[0])
        client.open()

    def test_ports_bounds_each_handlers_names_too(self):
        self.start_daemon(ports=2)
        client = self.connect()
        first, second = client.open("a"), client.open("b")
        with self.refused("limit", "names", "ports"):
            client.request("register", name="c", port=second)
        self.connect().open("another's")
        client.request("unregister", name="b")
        client.request("register", name="c", port=second)
        client.request("close", port=first)
        client.request("register", name="d", port=second)

    def test_requests_bounds_calls_lookups_watches_and_listeners_together(self):
        self.start_daemon(requests=4)
        (callee, port), (client, listener) = self.holder(), self.holder()
        handle = self.spawn(callee, ECHO)
        call = client.start_call(port, None)
        client.start_request("lookup", name="later", wait_ms=FOREVER)
        client.request("watch", port=port, listener=listener)
        self.control(client, "add_exit_listener", handle, listener=listener)
        for attempt in (lambda: client.call(port, None),
                        lambda: client.request("lookup", name="other", wait_ms=FOREVER),
                        lambda: client.request("watch", port=handle["control_port"], listener=listener),
                        lambda: self.control(client, "add_error_listener", handle, listener=listener)):
            with self.refused("limit", "requests"):
                attempt()
        client.request("watch", port=port, listener=listener)  # twice is the same as once
        client.post(port, "a post is not a request")
        callee.reply(callee.receive(), None)
        client.value(call)
        self.assertEqual(client.call("echo", "room again"), "room again")

    def test_a_request_gives_its_slot_back_however_it_ends(self):
        self.start_daemon(requests=1)
        peer, (client, listener) = self.connect(), self.holder()
        for _ in range(2):
            port = peer.open()
            with self.refused("timeout"):
                client.call(port, None, timeout_ms=1)
            with self.refused("not_found"):
                client.call("nobody", None)
            with self.refused("timeout"):
                client.request("lookup", name="nobody", wait_ms=1)
            client.request("watch", port=port, listener=listener)
            client.request("unwatch", port=port, listener=listener)
            brief = client.open()
            client.request("watch", port=port, listener=brief)
            client.request("close", port=brief)
            client.request("watch", port=port, listener=listener)
            peer.request("close", port=port)
            client.receive()

    def test_call_timeout_ends_a_call_that_names_no_timeout(self):
        self.start_daemon(call_timeout="30ms")
        _, port = self.holder()
        with self.refused("timeout", "call_timeout"):
            self.connect().call(port, None)

    def test_send_timeout_ends_a_post_that_names_no_timeout(self):
        self.start_daemon(mailbox_size="64KiB", send_timeout="30ms")
        (_, port), sender = self.throttled(), self.connect()
        self.fill(sender, port)
        with self.refused("full", "send_timeout", "mailbox_size"):
            sender.post(port, None)

    def test_isolates_bounds_the_live_isolates(self):
        self.start_daemon(isolates=2)
        client, listener = self.holder()
        handles = [self.spawn(client, "", paused=True, on_exit=listener) for _ in range(2)]
        with self.refused("limit", "isolates"):
            self.spawn(client, "")
        self.control(client, "kill", handles[0], priority="immediate")
        client.receive()
        self.spawn(client, "")

    def test_clients_bounds_the_connections(self):
        self.start_daemon(clients=2)
        self.status()
        second = self.connect()
        self.assert_fatal(self.connect(hello=False), "limit", "clients")
        self.disconnect(second)
        self.assertIsNone(self.connect().request("sync"))

    def test_memory_bounds_all_mailboxes_together(self):
        self.start_daemon(memory="4MiB")
        receivers, sender = [self.throttled() for _ in range(4)], self.connect()
        with self.refused("limit", "memory"):
            for accepted in range(100):
                sender.post(receivers[accepted % 4][1], bytes(64 * KIB))
        self.assertGreater(accepted, 32)
        self.assertLessEqual(self.status()["memory"], (4 << 20) * 17 // 16)  # backlogs get a 16th as headroom
        self.disconnect(receivers[0][0])
        self.wait_until(lambda: self.status()["memory"] < 3.5 * (1 << 20), "the memory to come back")
        sender.post(receivers[1][1], bytes(64 * KIB))

    def test_memory_bounds_isolates_too(self):
        self.start_daemon(memory="2MiB")
        client = self.connect()
        with self.assertRaises(wire.Refused) as caught:
            for _ in range(2000):
                self.spawn(client, 'require("isoport").port()')
        self.assertIn("memory", caught.exception.error["message"])
        self.assertGreater(self.status()["isolates"], 10)
