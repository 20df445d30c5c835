"""Reloading the configuration."""

import signal

from config_case import ConfigTest

SPIN = "while true do end"


class Reload(ConfigTest):
    def test_without_a_configuration_it_is_invalid_and_says_why(self):
        with self.refused("invalid", "--config"):
            self.observer.request("reload")

    def test_it_reports_and_logs_what_changed(self):
        self.start_configured({"limits": {"ports": 9, "events": 9}})
        self.assertEqual(self.reload(), {})
        changed = ["limits.mailbox_size", "limits.ports", "workers.max", "workers.idle", "script_path",
                   "access"]
        self.assertEqual(self.reload({"limits": {"mailbox_size": "1MiB", "events": 9}, "script_path": ["lua"],
                                      "workers": {"max": 1000, "idle": "1s"}, "access": [{"user": 1}]}),
                         {"changed": changed})
        self.assertEqual(self.status()["limits"]["ports"], 100000)
        self.assertEqual([line.partition("isoport.json: ")[2] for line in self.daemon.log.splitlines()],
                         ["nothing changed", "changed " + ", ".join(changed)])

    def test_another_spelling_is_no_change(self):
        self.memory_limit = None
        self.start_configured({"limits": {"memory": "1GiB"}, "script_path": ["lua"], "access": [{"user": 0}]})
        self.assertEqual(self.reload({"access": [{"admin": False, "user": "root"}],
                                      "script_path": [".//lua/"],
                                      "limits": {"memory": 1 << 30, "send_timeout": "5s"}}), {})

    def test_sighup_applies_a_limit_to_a_client_that_stays_connected(self):
        self.start_configured({})
        client = self.connect()
        port = client.open()
        self.write_config({"limits": {"ports": 1}}, "conf.d/new.json")
        self.daemon.send_signal(signal.SIGHUP)
        self.daemon.wait_for_output("changed limits.ports")
        with self.refused("limit", "ports"):
            client.open()
        client.post(port, "still here")
        self.assertEqual(client.receive().message, "still here")

    def test_a_lower_message_size_costs_a_client_its_message_and_not_its_connection(self):
        self.start_configured({})
        client = self.connect()
        port = client.open()
        self.reload({"limits": {"message_size": "1KiB"}})
        with self.refused("too_large", "message_size"):
            client.post(port, bytes(1 << 20))
        client.post(port, "still here")
        self.assertEqual(client.receive().message, "still here")

    def test_one_that_fails_changes_nothing(self):
        self.start_configured({"limits": {"ports": 9}})
        with self.refused("invalid", "isoport.json, line 1", "access[0].user"):
            self.reload({"limits": {"ports": 5}, "access": [{"user": -1}]})
        (self.folder / "etc/isoport.json").unlink()
        self.daemon.send_signal(signal.SIGHUP)
        self.daemon.wait_for_output("the configuration is unchanged: cannot read")
        self.assertEqual(self.status()["limits"]["ports"], 9)
        self.assertEqual(self.reload({"limits": {"ports": 9}}), {})

    def test_flags_win_at_start_and_after_it(self):
        self.start_configured({"limits": {"ports": 1}, "workers": {"max": 1}},
                              "--limit", "ports=7", "--workers", 3)
        self.assertEqual((self.status()["limits"]["ports"], self.status()["max_workers"]), (7, 3))
        self.assertEqual(self.reload({"limits": {"ports": 2}, "workers": {"max": 2}, "socket": "other"}), {})
        self.assertEqual((self.status()["limits"]["ports"], self.status()["max_workers"]), (7, 3))

    def test_a_new_socket_needs_a_restart_until_it_is_changed_back(self):
        self.start_configured({"socket": self.socket_path}, env={"ISOPORT_SOCKET": None})
        for _ in range(2):
            self.assertEqual(self.reload({"socket": "other"}), {"needs_restart": ["socket"]})
        self.assertEqual(self.connect().request("status")["socket"], self.socket_path)
        self.assertEqual(self.reload({"socket": self.socket_path}), {})

    def test_it_follows_a_link_that_has_moved(self):
        self.write_file("new/isoport.json", '{"limits": {"ports": 5}}')
        (self.folder / "old").mkdir()
        (self.folder / "etc").symlink_to("old")
        self.start_configured({})
        (self.folder / "etc").unlink()
        (self.folder / "etc").symlink_to("new")
        self.assertEqual(self.reload(), {"changed": ["limits.ports"]})

    def test_a_running_isolate_gets_the_new_script_path(self):
        self.start_configured({})
        self.write_config("return 'found'", "lua/late.lua")
        self.spawn_lua('local iso = require "isoport" '
                       'iso.register("a", iso.port(function() return (pcall(require, "late")) end))')
        self.assertFalse(self.observer.call("a", None))
        self.reload({"script_path": ["lua"]})
        self.assertTrue(self.observer.call("a", None))

    def test_reloads_at_once_each_see_the_last(self):
        self.start_configured({})
        clients = [self.connect() for _ in range(4)]
        self.write_config({"limits": {"ports": 5}})
        requests = [(client, client.start_request("reload")) for _ in range(10) for client in clients]
        self.assertEqual([word for client, id in requests for word in client.value(id)["changed"]],
                         ["limits.ports"])


class Workers(ConfigTest):
    def wait_for_workers(self, count):
        self.wait_until(lambda: self.status()["workers"] == count, f"{count} workers")

    def spin(self, count):
        runs = [self.start_lua(SPIN) for _ in range(count)]
        self.wait_until(lambda: len(self.rows("isolates")) == count, "the isolates")
        return runs

    def test_busy_workers_follow_the_maximum_up_and_down(self):
        self.start_configured({"workers": {"max": 1, "idle": "1h"}})
        self.spin(3)
        self.reload({"workers": {"max": 3, "idle": "1h"}})
        self.wait_for_workers(3)
        self.reload({"workers": {"max": 1, "idle": "1h"}})
        self.wait_for_workers(1)

    def test_workers_that_are_idle_already_follow_the_maximum_and_the_idle_time(self):
        self.start_configured({"workers": {"max": 2, "idle": "1h"}})
        runs = self.spin(2)
        self.wait_for_workers(2)
        for run in runs:
            run.kill()
        self.wait_until(lambda: not self.rows("isolates"), "the isolates to end")
        self.reload({"workers": {"max": 1, "idle": "1h"}})
        self.wait_for_workers(1)
        self.reload({"workers": {"max": 1, "idle": 0}})
        self.wait_for_workers(0)

    def test_a_new_event_time_ends_an_event_that_is_running(self):
        self.start_configured({})
        run, = self.spin(1)
        self.reload({"limits": {"event_time": "10ms"}})
        self.assertEqual(run.wait(), 1)
        self.assertIn("event_time", run.stderr)
