"""The daemon stops reading from a client that leaves its results unread, even from an administrator."""

import select

import pytest

import isoport
import wire
from protocol_case import ECHO, ProtocolTest
from wire import CALL, POST

pytestmark = [pytest.mark.asan, pytest.mark.transport]

MIB = 1 << 20
MEMORY = 16 * MIB
PAUSED = "bytes of results unread"
REFUSED_POST = wire.frame(POST, 0, "nobody", None, 1)


class Unread(ProtocolTest):
    def setUp(self):
        super().setUp()
        self.start_daemon(memory=MEMORY)
        self.spawn(self.observer, ECHO)

    def flood(self, frame, name="hog"):
        """Sends the frame over and over, without reading, until the daemon has stopped reading. Returns the
        client and the number of whole frames that it has sent."""
        client = self.connect(name, transport="socket")
        client.socket.setblocking(False)
        frames, sent = frame * 1000, 0
        while (is_writable := select.select([], [client.socket], [], 0.05)[1]) or not self.is_paused(name):
            sent += client.socket.send(frames[sent % len(frames):]) if is_writable else 0
            self.assertLess(sent, 4 * MIB, "the daemon never stopped reading")
        client.socket.settimeout(wire.DEADLINE)
        return client, sent // len(frame)

    def is_paused(self, name):
        return any(f"({name}, pid" in line and PAUSED in line for line in self.daemon.log.splitlines())

    def test_unread_refusals_take_a_bounded_share_of_memory_and_none_is_lost(self):
        baseline = self.status()["memory"]
        hogs = [self.flood(REFUSED_POST, f"hog{number}") for number in range(4)]
        self.assertLess(self.status()["memory"] - baseline, MEMORY // 8 + MIB)
        self.assertEqual(self.connect().call("echo", bytes(MIB)), bytes(MIB))
        for client, count in hogs:
            self.assertEqual([client.result(0).value for _ in range(count)], list(range(1, count + 1)))

    def test_unread_replies_count_too(self):
        client, count = self.flood(wire.frame(CALL, 0, "echo", {"timeout_ms": -1}, bytes(200)))
        self.assertLess(self.status()["memory"], MEMORY // 2)
        self.assertEqual([client.result(0).value for _ in range(count)], [bytes(200)] * count)

    def test_the_share_comes_back_when_a_client_disconnects(self):
        hog, _ = self.flood(REFUSED_POST)
        self.disconnect(hog)
        client = self.connect(transport="socket")
        client.write(REFUSED_POST * 10000)  # Their refusals are far more than the socket holds.
        client.send(POST, 0, self.observer.open(), None, "read")
        self.assertEqual(self.observer.receive().message, "read")

    def test_unread_deliveries_do_not_keep_a_client_from_replying(self):
        self.flood(REFUSED_POST)
        (callee, port), caller = self.holder(), self.connect()
        call = caller.start_call(port, None, timeout_ms=-1)
        delivery = callee.receive()
        for _ in range(20):
            caller.post(port, bytes(100_000))
        callee.reply(delivery, bytes(MIB))
        self.assertEqual(caller.value(call), bytes(MIB))

    def test_the_python_client_catches_up_while_it_writes(self):
        self.flood(REFUSED_POST)
        with isoport.connect(self.socket_path) as client:
            for _ in range(20000):
                client.post("nobody", 1, confirm=False)
            with self.assertRaises(isoport.NotFound) as caught:
                client.flush()
        self.assertEqual(caught.exception.failed_posts, 20000)
