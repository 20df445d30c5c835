"""The shared-memory transport: switching to it, and clients that corrupt the shared memory."""

import contextlib
import os
import random
import time

import pytest

import rings
import wire
from harness import ISOPORTD
from protocol_case import ECHO, KIB, ProtocolTest
from wire import POST, REQUEST, SWITCH

pytestmark = pytest.mark.asan


class RingTest(ProtocolTest):
    def connect_by(self, transport, name=None):
        self.need_daemon()
        client = wire.Client(self.socket_path, name, transport=transport)
        self.addCleanup(client.close)
        return client

    def offer(self, client):
        result, [descriptor] = client.ask_for_rings()
        self.addCleanup(os.close, descriptor)
        return result.value["ring_size"], descriptor

    def transport_of(self, name):
        return [row["transport"] for row in self.rows("clients", name=name)]


class Switching(RingTest):
    def test_a_client_is_listed_with_the_transport_that_it_uses(self):
        for transport in ("socket", "shm"):
            self.connect_by(transport, transport)
            self.assertEqual(self.transport_of(transport), [transport])

    def test_a_client_that_leaves_the_rings_unused_goes_on_over_the_socket(self):
        client = self.connect_by("socket", "undecided")
        self.offer(client)
        client.post(client.open(), "still here")
        self.assertEqual(client.receive().message, "still here")
        self.assertEqual(self.transport_of("undecided"), ["socket"])

    def test_a_switch_without_rings_and_a_second_offer_are_invalid(self):
        client = self.connect_by("socket")
        client.send(SWITCH, 0)
        self.assertEqual(client.result(0).code, "invalid")
        self.offer(client)
        with self.refused("invalid", "already"):
            client.request("share_memory")

    def test_frames_keep_their_order_across_the_switch(self):
        client = self.connect_by("socket")
        port = client.open()
        size, descriptor = self.offer(client)
        shared = rings.Rings(client.socket, descriptor, size)
        # More than the socket holds, so that the daemon's own switch has to wait for this client to read.
        client.write(b"".join(wire.frame(POST, 0, port, None, [n, bytes(KIB)]) for n in range(600))
                     + wire.frame(SWITCH, 0))
        for number in range(600, 700):
            shared.send(wire.frame(POST, 0, port, None, [number, b""]))
        seen = []
        while (frame := wire.decode(client.read_body())) != [SWITCH, 0]:
            seen.append(frame[-1][0])
        client.go_on_with(shared)
        seen += [client.receive().message[0] for _ in range(700 - len(seen))]
        self.assertEqual(seen, list(range(700)))

    def test_rings_are_refused_when_memory_is_short_and_the_command_still_works(self):
        self.start_daemon(memory="1MiB")
        with self.refused("limit", "memory"):
            self.connect_by("socket").request("share_memory")
        receiver = self.connect_by("socket")
        receiver.open("inbox")
        poster = self.start_cli("post", "inbox", "-", env={"ISOPORT_TRANSPORT": "shm"})
        for number in range(5):
            poster.write(f"{number}\n")
            self.assertEqual(receiver.receive().message, number)
        self.assertEqual(self.transport_of("isoport"), ["socket"])
        self.assertEqual(poster.wait(), 0, poster)

    def test_an_unknown_transport_is_refused_by_name(self):
        result = self.run_cli("status", env={"ISOPORT_TRANSPORT": "pigeon"})
        self.assertNotEqual(result.returncode, 0)
        self.assertIn("ISOPORT_TRANSPORT must be socket or shm", result.stderr)


class Choosing(RingTest):
    def post_until_listed(self, transport, burst, most_bursts):
        receiver = self.connect_by("socket")
        receiver.open("inbox")
        poster = self.start_cli("post", "inbox", "-", "--text", env={"ISOPORT_TRANSPORT": transport})
        for _ in range(most_bursts):
            poster.write(("x" * 64 * KIB + "\n") * burst)
            for _ in range(burst):
                receiver.receive()
            if self.transport_of("isoport") == ["shm"]:
                break
        return self.transport_of("isoport")

    def test_a_quiet_client_gets_no_rings(self):
        self.assertEqual(self.post_until_listed(None, burst=1, most_bursts=3), ["socket"])

    def test_dense_traffic_moves_to_rings_by_itself(self):
        self.assertEqual(self.post_until_listed(None, burst=40, most_bursts=50), ["shm"])

    def test_the_variable_keeps_dense_traffic_on_the_socket(self):
        self.assertEqual(self.post_until_listed("socket", burst=40, most_bursts=5), ["socket"])


class Distrust(RingTest):
    def test_the_memory_cannot_be_resized(self):
        size, descriptor = self.offer(self.connect_by("socket"))
        for length in (0, 4 * size):
            self.assertRaises(PermissionError, os.ftruncate, descriptor, length)

    def test_an_impossible_write_position_is_fatal(self):
        client = self.connect_by("shm")
        client.rings.words[rings.OUT_WRITTEN] = client.rings.size + 1
        client.rings.ring_bell()
        self.assert_fatal(client, "invalid", "shared memory")

    def test_an_impossible_read_position_ends_only_that_connection(self):
        client = self.connect_by("shm", "liar")
        port = client.open()
        client.rings.words[rings.IN_READ] += 1
        self.observer.post(port, None)
        self.wait_until(lambda: not self.transport_of("liar"), "the client to be dropped")

    def test_scribbling_on_the_memory_harms_nobody_else(self):
        self.spawn(self.observer, ECHO)
        chance = random.Random(3)
        calls = b"".join(wire.frame(wire.CALL, n, "echo", None, {"text": "é" * n}) for n in range(1, 100))
        for _ in range(40):
            client = self.connect_by("shm")
            client.write(calls)
            with contextlib.suppress(ConnectionError):
                for _ in range(200):
                    place = rings.HEADER_SIZE + chance.randrange(len(calls))
                    client.rings.memory[place] = chance.randrange(256)
                    client.rings.words[chance.randrange(8) * rings.SPACING // 4] = chance.randrange(1 << 20)
                    client.rings.ring_bell()
            client.close()
        self.assertEqual(self.observer.call("echo", "unharmed"), "unharmed")
        self.wait_until(lambda: self.status()["clients"] == 1, "the others to be gone")

    def test_what_was_in_the_ring_at_a_hang_up_is_delivered(self):
        (receiver, port), sender = self.holder(), self.connect_by("shm")
        sender.write(b"".join(wire.frame(POST, 0, port, None, number) for number in range(5000)))
        sender.close()
        self.assertEqual([receiver.receive().message for _ in range(5000)], list(range(5000)))


class Polling(RingTest):
    def test_polling_ends_when_traffic_does(self):
        daemon = self.launch_daemon(ISOPORTD, "--socket", self.socket_path)
        client = self.connect_by("shm")
        for _ in range(2000):
            client.send(REQUEST, 1, "sync", None)
        for _ in range(2000):
            client.value(1)
        self.wait_until(lambda: client.rings.words[rings.OUT_READER_SLEEPS], "the daemon to ask for its bell")
        before, start = daemon.cpu_seconds(), time.monotonic()
        time.sleep(0.3)  # The span over which its CPU use is measured.
        self.assertLess(daemon.cpu_seconds() - before, (time.monotonic() - start) / 5)
