"""A max_payload that is lower than NATS first says, and messages that fail to be published."""

import json
import os
import threading

import pytest

from cluster_case import ECHO, ClusterTest
from nats_server import INBOX, Client
from tcp_relay import Relay
from wire import FOREVER

pytestmark = pytest.mark.asan

MAKER = """
    local iso = require "isoport"
    iso.register("make", iso.port(function(size) return ("x"):rep(size) end))
"""


def account_with(max_payload):
    return (f"accounts {{A {{users: [{{user: u, password: p}}], limits {{max_payload: {max_payload}}}}}}}\n"
            "no_auth_user: u")


class InfoRelay(Relay):
    """Can hold back each INFO after a connection's first, and can send an INFO of its own."""

    def __init__(self, test):
        self.may_pass_info, self.holds_info, self.lock = threading.Event(), False, threading.Lock()
        self.may_pass_info.set()
        test.addCleanup(self.may_pass_info.set)
        super().__init__(test, test.nats.port)

    def download(self, server, daemon):
        with server.makefile("rb") as lines:
            for index, line in enumerate(lines):
                if index and line.startswith(b"INFO"):
                    self.holds_info = not self.may_pass_info.is_set()
                    self.may_pass_info.wait()
                body = lines.read(int(line.split()[-1]) + 2) if line.startswith((b"MSG", b"HMSG")) else b""
                with self.lock:
                    daemon.sendall(line + body)

    def send_info(self, info):
        with self.lock:
            self.connections[-1].sendall(f"INFO {json.dumps(info)}\r\n".encode())


class Accounts(ClusterTest):
    def assert_never_exceeded(self):
        self.assertNotIn("maximum payload", self.nats.process.stderr.lower())

    def test_messages_are_split_to_fit_the_accounts_limit(self):
        self.start_nats(account_with(2048))
        a, b = self.start_two()
        b.spawn(ECHO + MAKER)
        large = os.urandom(200_000)
        self.assertTrue(a.observer.call("echo@b", large, timeout_ms=FOREVER) == large)
        error = Client(self.nats).request_json("isoport.name.b.json.make", 3000)["error"]
        self.assertEqual(error["code"], "too_large")
        self.assertIn("(2048 bytes)", error["message"])
        self.assert_never_exceeded()

    def test_nothing_large_is_sent_on_a_new_connection_before_the_accounts_limit_has_come(self):
        self.start_nats(account_with(2048))
        relay = InfoRelay(self)
        a, b = self.join(self.start_node("a", servers=[relay.url], topics=["news"]), self.start_node("b"))
        receiver, plain = b.serving("sink"), Client(self.nats)
        plain.subscribe("isoport.topic.json.news")
        port = a.observer.request("lookup", name="sink@b")
        relay.may_pass_info.clear()
        relay.cut()
        self.wait_until(lambda: relay.holds_info and a.sees("a")["server"], "a new connection")
        a.observer.post(port, "x" * 20_000)
        for message in "x" * 20_000, "small":
            a.observer.post("news", message)
        relay.may_pass_info.set()
        self.assertEqual(receiver.receive().message, "x" * 20_000)
        self.assertEqual(plain.receive().data, b'"small"')
        self.assert_never_exceeded()

    def test_a_limit_that_is_too_low_is_reported(self):
        self.start_nats(account_with(300))
        a = self.start_node("a")
        a.wait_to_see("a", state="down")
        self.assertIn("has a max_payload under 512 bytes", a.sees("a")["note"])

    def test_a_limit_that_a_reload_of_nats_lowers_loses_nothing(self):
        a, b = self.start_two()
        b.spawn(ECHO)
        self.nats.reload("max_payload: 2048")
        large = os.urandom(200_000)
        self.assertTrue(a.observer.call("echo@b", large, timeout_ms=FOREVER) == large)


class Backlogs(ClusterTest):
    """Messages wait in the daemon behind a link that takes nothing. No heartbeat comes to repair a loss."""

    timeout = "1h"

    def setUp(self):
        super().setUp()
        self.start_nats("max_payload: 8MB")
        self.relay = InfoRelay(self)
        [self.a] = self.join(self.start_node("a", servers=[self.relay.url], topics=["news"]))
        self.plain = Client(self.nats)

    def shrink_and_resume(self):
        witness = self.a.serving("witness")
        self.relay.send_info({**self.nats.greeting(), "max_payload": 2048})
        self.plain.publish("isoport.name.a.json.witness", b"1")
        witness.receive()
        self.relay.may_upload.set()

    def block_link(self):
        """Sends more than a socket holds. The second format of this message stays in the daemon."""
        self.relay.may_upload.clear()
        self.a.observer.post("news", "x" * 7_000_000)
        self.wait_until(self.relay.is_backed_up, "the first format to be on its way")
        self.a.wait_to_see("a", sent=2)

    def test_packets_that_no_longer_fit_are_sent_again_in_smaller_pieces(self):
        b = self.join(self.a, self.start_node("b"))[1]
        receiver = b.serving("sink")
        port = self.a.observer.request("lookup", name="sink@b")
        self.block_link()
        large = os.urandom(200_000)
        self.a.observer.post(port, large)
        self.a.wait_to_see("b", sent=1)
        self.shrink_and_resume()
        self.assertTrue(receiver.receive().message == large)
        self.assertEqual(len(self.relay.connections), 1)

    def test_a_topics_message_that_no_longer_fits_is_counted_and_logged(self):
        self.block_link()
        self.shrink_and_resume()
        self.a.daemon.wait_for_output("a message is left out of isoport.topic.msgpack.news: it is 7000005 "
                                      "bytes, and the max_payload of NATS has shrunk to 2048 bytes")
        self.assertEqual(self.a.sees("a")["lost"], 1)

    def test_an_answer_that_no_longer_fits_becomes_an_error(self):
        self.a.spawn(MAKER)
        self.relay.may_upload.clear()
        for count, size in enumerate((b"7000000", b"3000"), 1):
            self.plain.publish("isoport.name.a.json.make", size, INBOX)
            self.wait_until(self.relay.is_backed_up, "the first answer to be on its way")
            self.a.wait_to_see("a", sent=count)
        self.shrink_and_resume()
        self.assertEqual(len(self.plain.receive().data), 7_000_002)
        answer = self.plain.receive()
        self.assertIn("Isoport-Error: too_large", answer.headers)
        self.assertIn("has shrunk to 2048 bytes", json.loads(answer.data)["error"]["message"])

    def test_what_waits_when_the_connection_breaks_is_counted(self):
        self.block_link()
        self.relay.cut()
        self.a.wait_to_see("a", lost=1)
