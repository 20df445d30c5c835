"""The Python client across the death of its daemon."""

import queue

import isoport
from harness import DEADLINE
from python_case import AsyncioTest, PythonTest


class Rules:
    def restart_daemon(self, **limits):
        self.daemon.kill()
        self.start_daemon(**limits)

    def test_names_and_watches_are_back_when_the_gap_is_reported(self):
        client = self.client(reconnect=True)
        port = client.register("desk", client.open_port("front"))
        client.subscribe("news")
        client.join_pool("jobs", concurrency=2)
        client.register("given.up")
        client.unregister("given.up")
        for _ in range(2):
            watched = client.watch(self.client().open_port())
            self.restart_daemon()
            gap = client.receive(DEADLINE).gap
            self.assertEqual({row["name"]: row["kind"] for row in self.rows("names")},
                             {"desk": "single", "news": "topic", "jobs": "pool"})
            self.assertEqual(gap.lost_names, {})
            port = gap.ports[port]
            self.assertEqual(self.rows("ports", label="front")[0]["id"], port.id)
            self.assertEqual(client.receive(DEADLINE).closed, watched)
            self.client().post("news", "again")
            self.assertEqual(client.receive(DEADLINE).value, "again")

    def test_a_name_that_is_refused_is_reported_as_lost(self):
        client = self.client(reconnect=True)
        client.register("kept")
        refused = client.register("lost", client.open_port())
        self.restart_daemon(ports=1)
        gap = client.receive(DEADLINE).gap
        self.assertEqual({name: error.code for name, error in gap.lost_names.items()}, {"lost": "limit"})
        self.assertIsNone(gap.ports[refused])

    def test_during_a_gap_sends_fail_and_leaving_succeeds(self):
        client = self.client(reconnect=True)
        port = client.subscribe("news")
        client.post("news", "before", confirm=False)
        self.assertEqual(client.receive(DEADLINE).value, "before")
        self.daemon.kill()
        with self.raises(isoport.Disconnected, delivered=False):
            client.post("news")
        self.assertFalse(client.connected)
        client.unregister("news")
        self.start_daemon()
        self.assertEqual(client.receive(DEADLINE).gap.unconfirmed_posts, 1)
        self.assertEqual(self.rows("names"), [])
        with self.raises(isoport.Disconnected, "may not have arrived", failed_posts=1):
            client.flush()
        client.register("by.old.id", port)

    def test_an_answer_from_before_the_gap_reaches_no_new_caller(self):
        server = self.client(reconnect=True)
        server.register("desk")
        self.in_thread(self.client().call, "desk")
        old = server.receive(DEADLINE)
        self.restart_daemon()
        self.assertTrue(server.receive(DEADLINE).gap)
        answer = self.in_thread(self.client().call, "desk")
        new = server.receive(DEADLINE)
        with self.raises(isoport.Disconnected):
            old.reply("old")
        new.reply("new")
        self.assertEqual(answer.result(DEADLINE), "new")

    def test_serving_goes_on_after_a_gap(self):
        gaps, server = queue.Queue(), self.client(reconnect=True)
        serving = self.serving(server, "double", lambda number: 2 * number, on_gap=gaps.put)
        self.restart_daemon()
        gaps.get(timeout=DEADLINE)
        self.assertEqual(self.client().call("double", 4), 8)
        self.daemon.kill()
        server.close()
        self.assertIsNone(serving.result(DEADLINE))


class Blocking(Rules, PythonTest):
    def test_the_first_send_of_an_idle_client_finds_the_new_daemon(self):
        client = self.client(reconnect=True)
        self.restart_daemon()
        self.assertEqual(client.request("status")["pid"], self.daemon.pid)


class Asyncio(Rules, AsyncioTest):
    pass
