"""What the daemon shows of its ports, names, isolates and clients."""

import collections
import os

import pytest

import wire
from protocol_case import ECHO, KIB, ProtocolTest

pytestmark = pytest.mark.transport


class Rows(ProtocolTest):
    def test_a_port_row_shows_its_owner_label_names_and_counts(self):
        client = self.connect("owner")
        port = client.request("open", label="inbox")
        for name in ("a", "b"):
            client.request("register", name=name, port=port)
        for _ in range(3):
            client.post(port, None)
            client.receive()
        client.request("throttle", on=True)
        [row] = self.rows("ports", id=port)
        row["names"].sort()
        self.assertEqual(row, {"id": port, "owner": client.hello["id"], "owner_name": "owner",
                               "label": "inbox", "names": ["a", "b"], "queued": 0, "received": 3,
                               "methods": None})
        client.post(port, None)
        client.post(client.open(), None)
        self.assertEqual(self.rows("ports", id=port)[0]["queued"], 1)

    def test_a_name_row_shows_its_kind_and_port(self):
        _, port = self.holder("listed")
        self.assertEqual(self.rows("names"),
                         [{"name": "listed", "kind": "single", "ports": [port], "queued": 0,
                           "methods": None}])

    def test_a_client_row_shows_who_it_is_and_its_backlog(self):
        client, port = self.throttled("slow")
        for _ in range(2):
            self.observer.post(port, bytes(KIB))
        [row] = self.rows("clients", name="slow")
        self.assertTrue(2 * KIB < row.pop("queued_bytes") < 3 * KIB)
        self.assertEqual(row, {"id": client.hello["id"], "name": "slow", "pid": os.getpid(),
                               "uid": os.geteuid(), "transport": wire.TRANSPORT, "queued": 2,
                               "received": 0, "sent": 0})

    def test_an_isolate_row_shows_its_state_and_what_it_uses(self):
        client = self.connect()
        handle = self.spawn(client, 'kept = ("x"):rep(1 << 20) for _ = 1, 3e6 do end' + ECHO, name="echo")
        [row] = self.wait_until(lambda: self.rows("isolates", state="idle"), "it to be idle")
        self.assertCountEqual(row, ["id", "name", "group", "runtime", "state", "memory", "queued",
                                    "queued_bytes", "cpu_ms", "restarts", "path", "configured", "cause",
                                    "received", "sent"])
        self.assertEqual([row[key] for key in ("id", "name", "runtime", "queued", "restarts")],
                         [handle["id"], "echo", "lua", 0, 0])
        self.assertGreater(row["memory"], 1 << 20)
        self.assertGreater(row["cpu_ms"], 0)
        self.control(client, "pause", handle)
        client.post("echo", bytes(KIB))
        [row] = self.wait_until(lambda: self.rows("isolates", state="paused", queued=1), "it to be paused")
        self.assertGreater(row["queued_bytes"], KIB)

    def test_isolates_and_clients_count_what_they_receive_and_send(self):
        client, _ = self.holder("sink")
        self.spawn(client, """
            local iso = require "isoport"
            iso.register("double", iso.port(function(n) iso.send("sink", n) iso.send("sink", n) end))
        """, name="double")
        for number in range(3):
            client.post("double", number)
        for _ in range(6):
            client.receive()
        self.wait_until(lambda: self.rows("isolates", name="double", received=3, sent=6), "its counts")
        self.wait_until(lambda: self.rows("clients", name="sink", received=6, sent=3), "the client's counts")

    def test_status_describes_the_daemon(self):
        self.start_daemon(workers=3)
        client, _ = self.holder("one")
        self.spawn(client, ECHO)
        status = self.status()
        expected = {"socket": self.socket_path, "pid": self.daemon.pid, "max_workers": 3, "stuck": [],
                    "isolates": 1, "names": 2, "clients": 2, "ports": len(self.rows("ports")),
                    "dead_letters": 0, "refused": 0}
        self.assertEqual({key: status[key] for key in expected}, expected)
        self.assertRegex(status["version"], r"^\d+\.\d+\.\d+$")
        self.assertIn(status["workers"], (1, 2, 3))
        self.assertGreater(status["memory"], 0)
        self.wait_until(lambda: self.status()["uptime_ms"] > status["uptime_ms"], "the uptime to grow")

    def test_listings_answer_while_every_worker_is_busy(self):
        self.start_daemon(workers=1)
        client = self.connect()
        for _ in range(3):
            self.spawn(client, "while true do end", wait=False, name="spinner")
        self.assertEqual(len(self.rows("isolates", name="spinner")), 3)


class Pages(ProtocolTest):
    def open_named(self, client, names):
        ports = [client.value(id) for id in [client.start_request("open") for _ in names]]
        for id in [client.start_request("register", name=n, port=p) for n, p in zip(names, ports)]:
            client.value(id)
        return ports

    def test_an_empty_listing_is_one_empty_page(self):
        for listing in ("ports", "names", "isolates"):
            self.assertEqual(self.observer.request(listing), {"rows": [], "next": None})

    def test_what_exists_throughout_appears_exactly_once_while_the_rest_comes_and_goes(self):
        client = self.connect()
        names = [f"kept{number}" for number in range(3000)]
        kept = {"ports": ("id", self.open_named(client, names)), "names": ("name", names)}
        for listing, (key, expected) in kept.items():
            seen, cursor, pages = collections.Counter(), None, 0
            while pages == 0 or cursor is not None:
                if pages < 3:
                    passing = self.connect()
                    self.open_named(passing, [f"{listing}{pages}.{number}" for number in range(1500)])
                page = client.request(listing, cursor=cursor)
                if pages == 1:
                    self.disconnect(passing)
                seen.update(row[key] for row in page["rows"])
                cursor, pages = page["next"], pages + 1
            self.assertGreater(pages, 1)
            self.assertEqual({seen[item] for item in expected}, {1})

    def test_a_listing_is_whole_however_small_the_limits(self):
        self.start_daemon(message_size="4KiB", mailbox_size="16KiB")
        client = self.connect()
        ports = [client.request("open", label="x" * 200) for _ in range(500)]
        self.assertCountEqual([row["id"] for row in client.rows("ports")], ports)

    def test_a_cursor_of_the_wrong_type_is_invalid(self):
        with self.refused("invalid", "cursor"):
            self.observer.request("ports", cursor=wire.port_value(1))
