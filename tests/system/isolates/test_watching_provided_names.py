"""A watch on a provided name fires when the name's last holder ends."""

import json

import pytest

import wire
from cluster_case import ClusterTest, Node
from supervision_case import SERVICE, SupervisionTest

pytestmark = pytest.mark.asan


class Watching(SupervisionTest):
    def watch(self):
        """Returns a new client that watches the name, and the id that stands for the name."""
        watcher = self.connect()
        port = watcher.request("lookup", name="svc")
        watcher.listener = watcher.open()
        watcher.request("watch", port=port, listener=watcher.listener)
        return watcher, port

    def assert_told(self, watcher, port, reason):
        self.assertEqual(watcher.receive().message, {"closed": wire.port_value(port), "reason": reason})
        self.assert_not_told(watcher)

    def assert_not_told(self, watcher):
        watcher.post(watcher.listener, "marker")
        self.assertEqual(watcher.receive().message, "marker")

    def test_each_end_fires_once_with_its_reason_and_the_id_stays_good(self):
        self.write_service(after='iso.register("crash", iso.port(function() iso.timer(0, error) end))')
        client = self.start_service(restart="always")
        for reason, end in (("killed", self.kill), ("exited", lambda: client.post("svc", "exit")),
                            ("failed", lambda: client.post("crash", None))):
            with self.subTest(reason):
                client.call("svc", "version")
                watcher, port = self.watch()
                end()
                self.assert_told(watcher, port, reason)
                self.assertEqual(client.call(port, "version"), 1)

    def test_a_live_reload_does_not_fire_it_whether_it_succeeds_or_fails(self):
        client = self.start_service()
        client.call("svc", "version")
        watcher, port = self.watch()
        self.write_service(2, after="error('broken')")
        self.assertEqual(self.run_cli("reload", "svc").returncode, 1)
        self.write_service(3)
        self.cli_output("reload", "svc")
        self.assertEqual(client.call("svc", "version"), 3)
        self.assert_not_told(watcher)
        self.cli_output("stop", "svc")
        self.assert_told(watcher, port, "stopped")

    def test_with_several_instances_only_the_last_fires_it(self):
        self.start_service(instances=2, restart="never")
        self.wait_until(lambda: len(self.rows("names", name="svc")[0]["ports"]) == 2)
        watcher, port = self.watch()
        first, second = (row["id"] for row in self.rows("isolates", name="svc"))
        self.cli_output("kill", first)
        self.assert_not_told(watcher)
        self.cli_output("kill", second)
        self.assert_told(watcher, port, "killed")

    def test_a_holder_that_gives_the_name_up_fires_it(self):
        for how in ('iso.unregister("svc")', "port:close()"):
            with self.subTest(how):
                self.write_lua(f"""
                    local iso = require "isoport"
                    local port; port = iso.port(function() {how} end)
                    iso.port()
                    iso.register("svc", port)
                """, "svc.lua")
                client = self.start_service()
                watcher, port = self.watch()
                client.post("svc", None)
                self.assert_told(watcher, port, "closed")
                self.assertEqual(self.daemon.stop(), 0)

    def test_a_watch_on_the_name_of_a_stopped_isolate_fires_at_once(self):
        self.start_service().call("svc", "version")
        watcher, port = self.watch()
        self.cli_output("stop", "svc")
        self.assert_told(watcher, port, "stopped")
        watcher.request("watch", port=port, listener=watcher.listener)
        self.assert_told(watcher, port, "closed")

    def test_a_watch_waits_for_an_isolate_that_has_not_started_and_fires_if_the_start_fails(self):
        self.write_service(before="error('broken')")
        client = self.start_service(start="on_demand")
        watcher, port = self.watch()
        self.assert_not_told(watcher)
        with self.refused("failed", "broken"):
            client.call("svc", "version")
        self.assert_told(watcher, port, "failed")

    def test_the_command_prints_the_end(self):
        client = self.start_service(restart="always")
        port = client.request("lookup", name="svc")
        command = self.start_cli("watch", "svc")

        def has_printed():  # Nothing shows when the watch is set, so kill until it has fired.
            client.call("svc", "version")
            self.kill()
            return command.lines

        self.assertEqual(json.loads(self.wait_until(has_printed)[0]),
                         {"closed": {"$port": port}, "reason": "killed"})
        self.assertEqual(command.wait(), 0)


class FromAnotherNode(ClusterTest):
    def test_each_end_fires_and_the_id_stays_good(self):
        a = self.start_node("a")
        self.write_lua("VERSION = 1" + SERVICE, "b/svc.lua")
        config = {"cluster": {**a.config["cluster"], "node": "b"},
                  "isolates": {"svc": {"script": "svc.lua", "restart": "always"}}}
        b = Node(self, "b", "b", config).start()
        self.join(a, b)
        client = a.connect()
        port = client.request("lookup", name="svc@b")
        for _ in range(2):
            self.assertEqual(client.call(port, "version"), 1)
            self.watch(client, port)
            b.output("kill", "svc")
            self.assert_told_closed(client, port, "killed")
