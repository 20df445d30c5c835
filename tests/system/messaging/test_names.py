"""The name server: what a name is, who holds it, waiting for it, and when it goes."""

import pytest

import wire
from protocol_case import ECHO, ProtocolTest, now_ms
from wire import FOREVER, REQUEST

pytestmark = pytest.mark.transport

GOOD = ["a", "a" * 255, "é" * 127 + "a", "sensor.kitchen/1", "1a", "-1", "1.5", "漢字", "🍺"]
BAD = ["", "a" * 256, "é" * 128, "a b", " a", "a\tb", "a\n", "a\0b", "a\x1b", "a\x7f", "a\x85", "a\x9b",
       "a\u00a0b", "a\u2003b", "a\u2028b", "a\u3000b", "a@b", "a*", "*", "0", "123", "9" * 30]


class Names(ProtocolTest):
    def test_a_name_is_up_to_255_bytes_of_text(self):
        client, port = self.holder()
        for name in GOOD:
            with self.subTest(name):
                self.assertIsNone(client.request("register", name=name, port=port))
                self.assertEqual(client.request("lookup", name=name), port)
                client.post(name, 1)
                self.assertEqual(client.receive().info, {"name": name})

    def test_white_space_control_characters_at_star_and_all_digits_are_invalid(self):
        client, port = self.holder()
        for name in BAD:
            with self.subTest(name), self.refused("invalid"):
                client.request("register", name=name, port=port)
        self.assertEqual(self.rows("names"), [])

    def test_using_an_impossible_name_is_invalid_rather_than_a_wait(self):
        client = self.connect()
        for name in ("", "a b", "a" * 256, "123"):
            with self.subTest(name):
                with self.refused("invalid"):
                    client.request("lookup", name=name, wait_ms=FOREVER)
                with self.refused("invalid"):
                    client.post(name, 1)

    def test_names_are_compared_byte_for_byte(self):
        client = self.connect()
        ports = {name: client.open(name) for name in ("name", "Name", "nam", "\u00e9", "e\u0301")}
        self.assertEqual({name: client.request("lookup", name=name) for name in ports}, ports)

    def test_the_first_to_register_wins(self):
        contenders = [self.holder() for _ in range(6)]
        ids = [client.start_request("register", name="prize", port=port) for client, port in contenders]
        codes = [client.result(id).code for (client, _), id in zip(contenders, ids)]
        self.assertCountEqual(codes, [None] + ["exists"] * 5)
        self.assertEqual(self.wait_for_name("prize"), contenders[codes.index(None)][1])

    def test_single_is_a_kind_and_an_unknown_kind_is_invalid(self):
        client, port = self.holder()
        with self.refused("invalid", "kind"):
            client.request("register", name="a", port=port, kind="triple")
        self.assertIsNone(client.request("register", name="a", port=port, kind="single"))

    def test_unregister_frees_the_name_and_leaves_the_port(self):
        client, port = self.holder("brief")
        self.assertIsNone(client.request("unregister", name="brief"))
        for method in ("lookup", "unregister"):
            with self.refused("not_found", "brief"):
                client.request(method, name="brief")
        client.post(port, "open")
        self.holder("brief")
        client.request("close", port=port)
        self.assertNotEqual(client.request("lookup", name="brief"), port)

    def test_unregister_with_a_port_acts_only_if_that_port_holds_the_name(self):
        client, port = self.holder("held")
        with self.refused("not_found"):
            client.request("unregister", name="held", port=client.open())
        self.assertIsNone(client.request("unregister", name="held", port=port))

    def test_an_administrator_may_unregister_anothers_name(self):
        self.holder("theirs")
        self.connect().request("unregister", name="theirs")
        self.assertEqual(self.rows("names"), [])

    def test_all_of_a_ports_names_go_when_it_closes(self):
        client, port = self.holder("one")
        client.request("register", name="two", port=port)
        client.open("other")
        client.request("close", port=port)
        self.assertEqual([row["name"] for row in self.rows("names")], ["other"])

    def test_the_name_is_free_when_the_death_notice_arrives(self):
        watcher, listener = self.holder()
        for attempt in range(60):
            if attempt % 3 == 2:
                handle = self.spawn(watcher, ECHO)
            else:
                owner, _ = self.holder("echo")
            port = watcher.request("lookup", name="echo")
            watcher.request("watch", port=port, listener=listener)
            if attempt % 3 == 0:
                owner.start_request("close", port=port)
            elif attempt % 3 == 1:
                owner.close()
            else:
                watcher.start_request("kill", isolate=handle["control_port"],
                                      capability=handle["terminate_capability"])
            watcher.receive()
            watcher.request("register", name="echo", port=listener)
            watcher.request("unregister", name="echo")


class Waiting(ProtocolTest):
    def test_a_wait_ends_in_timeout_and_never_early(self):
        client, start = self.connect(), now_ms()
        with self.refused("timeout", "late"):
            client.request("lookup", name="late", wait_ms=100)
        self.assertGreaterEqual(now_ms() - start, 100)

    def test_registering_answers_all_who_wait_for_that_name_and_no_other(self):
        clients = [self.connect() for _ in range(3)]
        ids = [client.start_request("lookup", name="soon", wait_ms=FOREVER) for client in clients]
        other = clients[0].start_request("lookup", name="never", wait_ms=FOREVER)
        for client, id in zip(clients, ids):
            self.assert_pending(client, id)
        _, port = self.holder("soon")
        self.assertEqual([client.value(id) for client, id in zip(clients, ids)], [port] * 3)
        self.assert_pending(clients[0], other)

    def test_a_name_that_is_only_waited_for_does_not_exist(self):
        client = self.connect()
        self.assert_pending(client, client.start_request("lookup", name="wanted", wait_ms=FOREVER))
        with self.refused("not_found"):
            client.post("wanted", 1)
        with self.refused("not_found"):
            client.request("unregister", name="wanted")
        self.assertEqual((self.rows("names"), self.status()["names"]), ([], 0))

    def test_a_waiter_that_left_does_not_disturb_the_name(self):
        waiter = self.connect()
        self.assert_pending(waiter, waiter.start_request("lookup", name="soon", wait_ms=FOREVER))
        self.disconnect(waiter)
        _, port = self.holder("soon")
        self.assertEqual(self.wait_for_name("soon"), port)

    def test_ten_thousand_races_of_wait_against_register_give_no_timeout(self):
        (owner, port), waiter = self.holder(), self.connect()
        for start in range(1, 10_001, 20):
            ids = range(start, start + 20)
            writes = [(waiter, "lookup", {"wait_ms": 20_000}), (owner, "register", {"port": port})]
            writes = [(client, b"".join(wire.frame(REQUEST, id, method, {"name": f"n{id}", **params})
                                        for id in ids)) for client, method, params in writes]
            for client, data in writes[::1 if start % 40 == 1 else -1]:
                client.write(data)
            for id in ids:
                self.assertEqual((owner.value(id), waiter.value(id)), (None, port))
