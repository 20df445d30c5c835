"""TLS on a bad network: a handshake that stalls, and an uplink that is slow."""

import json
import os
import socket

import pytest

from cluster_case import ClusterTest
from nats_server import Client
from tcp_relay import Relay
from wire import DEADLINE, FOREVER

TLS = {"ca": "../server.pem"}


class TlsTest(ClusterTest):
    def start_tls_nats(self):
        result = self.run_program("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                                  "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=localhost", "-addext",
                                  "subjectAltName=DNS:localhost", "-keyout", "server.key",
                                  "-out", "server.pem")
        self.assertEqual(result.returncode, 0, result)
        self.start_nats("tls {cert_file: server.pem, key_file: server.key, timeout: 30}")


@pytest.mark.tsan
class StalledHandshake(TlsTest):
    def start_stalled(self, scheme, **cluster):
        """The node's first server greets it and then freezes. Its second is healthy."""
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.settimeout(DEADLINE)
            self.stalled_port = listener.getsockname()[1]
            servers = [f"{scheme}://localhost:{port}" for port in (self.stalled_port, self.nats.port)]
            node = self.start_node("a", servers=servers, **cluster)
            self.stalled = listener.accept()[0]
        self.addCleanup(self.stalled.close)
        self.stalled.settimeout(DEADLINE)
        greeting = {**self.nats.greeting(), "tls_required": True}
        self.stalled.sendall(f"INFO {json.dumps(greeting)}\r\n".encode())
        self.assertEqual(self.stalled.recv(1), b"\x16")  # a TLS handshake record
        return node

    def assert_fails_over(self, node):
        node.wait_to_see("a", state="up", server=f"localhost:{self.nats.port}")
        self.assertIn(f"cannot connect to NATS at localhost:{self.stalled_port}: it did not finish the "
                      "handshake in 1000 ms", node.daemon.log)

    def test_the_daemon_moves_to_the_next_server(self):
        self.start_tls_nats()
        self.assert_fails_over(self.start_stalled("tls", tls=TLS, timeout="2s"))

    def test_it_does_so_too_when_only_the_server_asked_for_tls(self):
        self.start_nats()
        self.assert_fails_over(self.start_stalled("nats", timeout="2s"))

    def test_the_daemon_reloads_and_stops_meanwhile(self):
        self.start_tls_nats()
        a = self.start_stalled("tls", tls=TLS, timeout="1h")
        self.assertEqual(list(a.reload(export=["news"], topics=["news"])), ["changed"])
        a.observer.post("news", 1)
        self.assertEqual(a.sees("a")["state"], "joining")
        self.assertEqual(a.daemon.stop(), 0)


class SlowUplink(TlsTest):
    """Each transfer takes longer than a silent server is given."""

    timeout = "1500ms"

    def start_slow_node(self, upload_rate, **cluster):
        self.relay = Relay(self, self.nats.port, upload_rate)
        return self.start_node("a", servers=[f"nats://localhost:{self.relay.port}"], **cluster)

    def test_a_large_message_to_another_node_does_not_cut_the_connection(self):
        self.start_tls_nats()
        a, b = self.join(self.start_slow_node(1_000_000, tls=TLS),
                         self.start_node("b", servers=[f"tls://localhost:{self.nats.port}"], tls=TLS))
        receiver, large = b.serving("sink"), os.urandom(2_500_000)
        call = a.observer.start_call("sink@b", large, timeout_ms=FOREVER)
        delivery = receiver.receive()
        self.assertTrue(delivery.message == large)
        receiver.reply(delivery, "done")
        self.assertEqual(a.observer.value(call), "done")
        self.assertEqual(len(self.relay.connections), 1, a.daemon.log)

    def check_topic(self, ca=None, **cluster):
        """No other node answers here, and the daemon's own hellos are behind the topic's messages."""
        [a] = self.join(self.start_slow_node(1_000_000, topics=["news"], **cluster))
        plain = Client(self.nats, ca)
        plain.subscribe("isoport.topic.msgpack.news")
        a.observer.post("news", "x" * 900_000)
        self.assertEqual(len(plain.receive().data), 900_005)
        self.assertEqual(len(self.relay.connections), 1, a.daemon.log)

    def test_a_backlog_for_plain_clients_does_not_cut_the_connection(self):
        self.start_tls_nats()
        self.check_topic(self.folder / "server.pem", tls=TLS)

    def test_nor_does_it_without_tls(self):
        self.start_nats()
        self.check_topic()

    def test_an_uplink_that_takes_nothing_more_is_given_up(self):
        self.start_tls_nats()
        [a] = self.join(self.start_slow_node(None, topics=["news"], tls=TLS))
        self.relay.may_upload.clear()
        for _ in range(5):
            a.observer.post("news", "x" * 900_000)
        a.daemon.wait_for_output("it does not answer")
