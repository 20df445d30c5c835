"""Clients that choose colliding names, trickle bytes or never say hello harm nobody."""

import contextlib
import os
import select

import pytest

import wire
from memory_cap_case import CAP, MIB, CappedTest
from protocol_case import KIB, now_ms, sized
from wire import FOREVER, POST, REQUEST

pytestmark = pytest.mark.transport


def colliding_names(bits):
    """All are equal to hashes that multiply by 33, and to those that look only at a long name's ends."""
    return ["x" * 40 + f"{number:0{bits}b}".replace("0", "Ez").replace("1", "FY") + "x" * 40
            for number in range(1 << bits)]


def trickle(clients, data):
    for client in clients:
        with contextlib.suppress(ConnectionError):  # its time is up
            client.write(data)


class RudeClients(CappedTest):
    def assert_carries_the_largest_message(self, client, port):
        client.post(port, sized(8 * MIB))
        self.assertEqual(len(client.receive().message), 8 * MIB - 5)

    def test_names_that_are_made_to_collide_each_keep_their_own_port(self):
        self.start_capped()
        client = self.connect()
        ports = {name: client.open(name) for name in colliding_names(8)}
        for name in list(ports)[::2]:
            client.request("unregister", name=name)
            ports[name] = None
        self.assertEqual({name: client.result(client.start_request("lookup", name=name)).value
                          for name in ports}, ports)

    def test_which_names_collide_cannot_be_known_since_each_daemon_hashes_them_differently(self):
        orders = []
        for _ in range(2):
            daemon = self.start_capped()
            client, port = self.holder()
            for name in colliding_names(6):
                client.request("register", name=name, port=port)
            orders.append([row["name"] for row in self.rows("names")])  # unsorted, it is the table's order
            daemon.stop()
        self.assertCountEqual(*orders)
        self.assertNotEqual(*orders)

    def test_a_map_whose_keys_collide_in_lua_reaches_a_script_whole_as_pairs(self):
        self.start_capped()
        client = self.connect()
        self.spawn(client, """
            local iso = require "isoport"
            iso.register("shape", iso.port(function(m) return {iso.type(m), m} end))
        """)
        for shape, key in (("map", lambda n: n), ("map", lambda n: n << 32), ("map", lambda n: n + 0.5),
                           ("pairs", lambda n: n * 8191), ("pairs", lambda n: n * -8191),
                           ("pairs", lambda n: 0.5 + n / 2**50)):
            message = {key(number): number for number in range(1, 8001)}
            arrived_as, echo = client.call("shape", message, timeout_ms=FOREVER)
            self.assertEqual(arrived_as, shape, key(1))
            self.assertTrue(echo == message)

    def test_frames_that_trickle_take_memory_for_what_has_come_and_not_for_what_is_announced(self):
        self.start_capped()
        client, port = self.holder()
        data = memoryview(wire.frame(POST, 1, port, None, sized(8 * MIB)))
        tricklers = [self.connect() for _ in range(4 * CAP // len(data))]
        for sent in range(16):
            for trickler in tricklers:
                trickler.write(data[sent:sent + 1])
            self.settle(client)
        self.assert_carries_the_largest_message(client, port)
        for trickler in (tricklers[0], tricklers[-1]):
            trickler.write(data[16:])
            trickler.value(1)
            self.assertEqual(len(client.receive().message), 8 * MIB - 5)

    def test_a_crowd_without_hello_delays_nobody_and_is_dropped_even_if_it_keeps_trickling(self):
        self.start_capped()
        client, port = self.holder()
        descriptors = f"/proc/{self.daemon.pid}/fd"
        memory, open_files = self.status()["memory"], len(os.listdir(descriptors))
        crowd = [self.connect(hello=False) for _ in range(200)]
        tricklers, data = crowd[:50], wire.frame(REQUEST, 1, "hello", {"version": 1, "name": "n" * 8 * MIB})
        trickle(tricklers, data[:4])
        self.disconnect(self.connect())
        self.assert_carries_the_largest_message(client, port)

        last_to_come, began = select.poll(), now_ms()
        last_to_come.register(tricklers[-1].socket, select.POLLIN)
        for byte in data[4:]:
            trickle(tricklers, bytes([byte]))
            if last_to_come.poll(100):
                break
            self.assertLess(now_ms() - began, 30_000, "each byte buys more time")
        for member in crowd:
            self.assert_fatal(member, "timeout", "hello")
        self.wait_until(lambda: len(os.listdir(descriptors)) <= open_files, "the descriptors to come back")
        self.wait_until(lambda: self.status()["memory"] < memory + 32 * KIB, "the memory to come back")
