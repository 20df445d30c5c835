"""Configured isolates: when they start and restart, and what their callers see."""

import time
import unittest

import pytest

import harness
from supervision_case import SupervisionTest

pytestmark = pytest.mark.tsan


class Starting(SupervisionTest):
    def test_callers_wait_for_an_isolate_that_is_starting(self):
        self.write_service(before='require("isoport").lookup("go", true)')
        client = self.start_service(message={"target": 21})
        client.post("svc", "early")
        call = client.start_call("svc", "seen")
        client.open("go")
        self.assertEqual(client.value(call), ["early"])
        self.assertEqual(client.call("svc", "message"), {"target": 21})
        self.assertEqual(self.daemon.log, "")

    def test_a_second_daemon_starts_no_isolate(self):
        self.write_service(before='print("started")')
        self.start_service()
        for _ in range(10):
            second = self.run_program(harness.ISOPORTD, "--config", self.folder / "isoport.json")
            self.assertEqual((second.returncode, len(second.stderr.splitlines())), (1, 1), second)

    def test_a_provided_name_is_reserved(self):
        client = self.start_service(start="on_demand")
        with self.refused("exists", "reserved", "svc"):
            client.open("svc")

    def test_on_demand_it_starts_with_the_first_message_and_again_after_it_has_exited(self):
        client = self.start_service(start="on_demand")
        for _ in range(2):
            client.request("lookup", name="svc")
            self.assertEqual((self.row()["state"], self.row()["id"]), ("stopped", None))
            self.assertEqual(client.call("svc", 7), 7)
            client.post("svc", "exit")
            self.wait_for_state("stopped")

    def test_a_failed_activation_fails_all_waiters_with_the_cause_and_a_later_call_tries_again(self):
        """Field case 23."""
        self.write_service(before='require("isoport").lookup("go", true); error("no database")')
        client = self.start_service(start="on_demand")
        calls = [client.start_call("svc", number, timeout_ms=-1) for number in range(5)]
        client.open("go")
        for call in calls:
            error = client.result(call).error
            self.assertEqual((error["code"], error["delivered"]), ("failed", False))
            self.assertIn("svc.lua:1: no database", error["message"])
        self.assertEqual(self.row()["state"], "failed")
        self.write_service()
        self.assertEqual(client.call("svc", 1), 1)

    def test_on_demand_instances_that_got_no_message_exit_without_failing(self):
        self.write_service(after='require("isoport").lookup("go", true); require("isoport").exit()')
        client = self.start_service(start="on_demand", instances=3)
        self.assertEqual(client.call("svc", 7), 7)
        client.open("go")
        self.wait_until(lambda: not any(row["id"] for row in self.rows("isolates")), "all to exit")
        self.assertEqual(len(self.rows("isolates", state="stopped", cause=None)), 3)

    def test_on_demand_one_that_fails_with_nobody_waiting_follows_its_policy(self):
        self.write_service(after="""
            local iso = require "isoport"
            iso.register("side", iso.port(function() error("on purpose") end, {errors_are_fatal = true}))
        """)
        client = self.start_service(start="on_demand")
        client.request("start", name="svc")
        client.post(client.request("lookup", name="side"), None)
        self.wait_until(lambda: self.rows("isolates", state="idle", restarts=1), "a restart")

    def test_on_demand_callers_wait_through_a_kill_of_one_that_is_starting(self):
        self.write_service(before='require("isoport").lookup("go", true)')
        client = self.start_service(start="on_demand")
        call = client.start_call("svc", 7, timeout_ms=-1)
        self.wait_for_state("idle")
        self.kill()
        client.open("go")
        self.assertEqual(client.value(call), 7)

    def test_two_that_wait_for_each_other_time_out_naming_what_they_waited_for(self):
        """Field case 24."""
        self.write_service()
        self.write_lua("""
            local iso, names = require "isoport", ...
            iso.call(names.other, "hello")
            iso.register(names.own, iso.port(function() end))
        """, "waits.lua")
        entries = {own: {"script": "waits.lua", "message": {"own": own, "other": other}, "restart": "never"}
                   for own, other in ("ab", "ba")}
        client = self.start_with({**entries, "svc": {"script": "svc.lua"}}, call_timeout="300ms")
        self.assertEqual(client.call("svc", 1, timeout_ms=-1), 1)
        causes = {own: self.wait_for_state("failed", own)["cause"] for own in "ab"}
        self.assertIn("timeout", causes["a"] + causes["b"])
        self.assertRegex(causes["a"], '"b"|isolate b')
        self.assertRegex(causes["b"], '"a"|isolate a')

    def test_a_call_that_is_held_open_does_not_strand_those_that_waited_for_room(self):
        client = self.start_service(limits={"mailbox_size": "32KiB"})
        client.start_call("svc", {"sleep": 1e6}, timeout_ms=-1)
        client.call("svc", 1)
        self.control("pause")
        calls = [client.start_call("svc", letter * 20_000) for letter in "ab"]
        client.request("sync")
        self.control("resume")
        self.assertEqual([client.value(call)[0] for call in calls], ["a", "b"])
        self.kill()

    def test_instances_form_a_pool(self):
        self.write_lua("""
            local iso = require "isoport"
            iso.register("svc", iso.port(function() return iso.current().control_port.id end))
        """, "svc.lua")
        client = self.start_service(instances=3)
        client.request("start", name="svc")
        self.assertEqual(len({client.call("svc", None) for _ in range(9)}), 3)
        self.assertEqual([(row["kind"], len(row["ports"])) for row in self.rows("names")], [("pool", 3)])

    def test_a_descendant_may_register_a_provided_name(self):
        self.write_lua("""
            local iso = require "isoport"
            iso.spawn(function() iso.register("svc", iso.port(function() return "child" end)) end)
            iso.port()
        """, "svc.lua")
        self.assertEqual(self.start_service().call("svc", None), "child")


class Restarting(SupervisionTest):
    def test_queued_messages_go_to_the_successor_in_order_but_not_the_one_that_crashed_it(self):
        client = self.start_service()
        client.call("svc", "forgotten")
        own_id = self.rows("ports", names=["svc"])[0]["id"]
        self.control("pause")
        crashing = client.start_call("svc", "die")
        direct = client.start_call(own_id, "to the port itself")
        for number in range(50):
            client.post("svc", number)
        last = client.start_call("svc", "seen")
        client.request("sync")
        self.control("resume")
        self.assertEqual(client.value(last), list(range(50)))
        self.assertEqual([client.result(call).code for call in (crashing, direct)], ["closed", "closed"])
        self.assertEqual((self.row()["restarts"], self.row()["cause"]), (1, "it was killed"))
        self.assertEqual(self.status()["dead_letters"], 0)

    def test_order_holds_across_a_crash_with_the_mailbox_full_and_senders_waiting(self):
        client = self.start_service({"mailbox_size": "4KiB"})
        client.call("svc", "version")
        self.control("pause")
        posts = [client.start_post("svc", number, timeout_ms=-1) for number in range(200)]
        self.wait_until(lambda: self.rows("names", name="svc")[0]["queued"])
        self.kill()
        self.assertEqual({client.result(post).error for post in posts}, {None})
        self.assertEqual(client.call("svc", "seen"), list(range(200)))

    def test_the_id_from_a_lookup_outlives_a_restart(self):
        client = self.start_service()
        port = client.request("lookup", name="svc")
        client.call(port, 1)
        client.post(port, "raise")
        self.assertEqual(client.call(port, "seen"), [])
        self.assertIn("on purpose", self.row()["cause"])

    def test_each_policy_restarts_what_it_should(self):
        self.write_service()
        client = self.start_with({})
        for policy, ending, state in (("never", "raise", "failed"), ("never", "exit", "stopped"),
                                      ("on_failure", "raise", "idle"), ("on_failure", "exit", "stopped"),
                                      ("always", "raise", "idle"), ("always", "exit", "idle")):
            with self.subTest(policy=policy, ending=ending):
                self.configure({"svc": {"script": "svc.lua", "restart": policy, "message": ending}})
                client.request("reload")
                self.assertEqual(client.call("svc", "message"), ending)
                client.post("svc", ending)
                result = client.result(client.start_call("svc", "seen"))
                self.assertEqual(result.error is None, state == "idle", result)
                self.assertEqual(self.wait_for_state(state)["restarts"], int(state == "idle"))

    def test_quick_failures_back_off_and_end_in_the_failed_state_until_it_is_started(self):
        self.write_lua("this is not Lua", "svc.lua")
        began = time.monotonic()
        client = self.start_service()
        with self.refused("failed", "svc.lua:1"):
            client.call("svc", 1, timeout_ms=-1)
        self.assertGreaterEqual(time.monotonic() - began, 0.1 + 0.2 + 0.4 + 0.8 + 1.6)
        row = self.row()
        self.assertEqual((row["state"], row["restarts"], row["id"]), ("failed", 5, None))
        self.assertIn("svc.lua:1", row["cause"])
        self.assertIn("isoport start svc", self.daemon.log)
        with self.refused("not_found", "has failed", "svc.lua:1"):
            client.post("svc", 1)
        with self.refused("failed", "svc.lua:1"):
            client.request("start", name="svc")
        self.write_service()
        client.request("start", name="svc")
        self.assertEqual(client.call("svc", 1), 1)

    def test_descendants_end_with_it(self):
        self.write_service(after='iso.spawn(function() iso.spawn(function() iso.port() end); iso.port() end)')
        self.start_service(restart="never")
        self.wait_until(lambda: self.status()["isolates"] == 3)
        self.kill()
        self.assertEqual(self.status()["isolates"], 0)


class Stopping(SupervisionTest):
    def test_a_stop_finishes_the_backlog_and_holds_until_start(self):
        client = self.start_service(restart="always", start="on_demand")
        client.call("svc", "version")
        slow = client.start_call("svc", {"sleep": 50})
        client.request("stop", name="svc")
        self.assertEqual(client.value(slow), 1)
        for attempt in (lambda: client.call("svc", 1), lambda: client.request("lookup", name="svc")):
            with self.refused("not_found", "isoport start svc"):
                attempt()
        self.assertEqual(self.row()["state"], "stopped")
        waiting = client.start_request("lookup", name="svc", wait_ms=-1)
        client.request("start", name="svc")
        self.assertEqual(client.call(client.value(waiting), 2), 2)

    def test_a_stop_through_its_handle_holds_too(self):
        client = self.start_service(restart="always")
        client.call("svc", 1)
        self.control("stop")
        with self.refused("not_found", "stopped"):
            client.post("svc", 1)
        self.wait_for_state("stopped")

    def test_one_that_waits_to_restart_can_be_stopped_and_its_callers_are_told(self):
        self.write_lua('error("broken")', "svc.lua")
        client = self.start_service()
        call = client.start_call("svc", 1, timeout_ms=-1)
        client.request("stop", name="svc")
        self.assertEqual(client.result(call).code, "closed")
        self.assertEqual(self.row()["state"], "stopped")

    def test_only_a_configured_isolate_can_be_started(self):
        with self.refused("not_found", "nobody"):
            self.start_with({}).request("start", name="nobody")

    def test_the_daemons_stop_finishes_what_waits_for_a_name(self):
        self.write_lua("""
            local iso, count = require "isoport", 0
            iso.on_stop(function() print("handled " .. count) end)
            iso.register("svc", iso.port(function() iso.sleep(2); count = count + 1 end, {serial = true}))
        """, "svc.lua")
        client = self.start_service({"mailbox_size": "4KiB"})
        client.call("svc", None)
        self.control("pause")
        for number in range(55):
            client.post("svc", number)
        self.control("resume")
        self.assertEqual(self.daemon.stop(), 0)
        self.assertRegex(self.daemon.log, r"\A.* over three quarters full.*\nisoportd: svc: handled 56\n\Z")


class Reconfiguring(SupervisionTest):
    def test_a_caller_waits_through_the_restart_of_a_changed_entry(self):
        self.write_service(after="iso.on_stop(function() iso.sleep(50) end)")
        client = self.start_service(message=1)
        self.assertEqual(client.call("svc", "message"), 1)
        self.configure({"svc": {"script": "svc.lua", "message": 2}})
        client.request("reload")
        self.assertEqual(client.call("svc", "message"), 2)

    def test_among_thousands_of_entries_each_is_kept_restarted_or_removed_as_it_should_be(self):
        self.write_service()
        idle = {f"n{number}": {"script": "svc.lua", "start": "on_demand"} for number in range(2000)}
        client = self.start_with({**idle, "svc": {"script": "svc.lua"}})
        self.assertEqual(client.call("svc", 1), 1)
        del idle["n7"]
        idle["n8"]["message"] = idle.setdefault("new", dict(idle["n9"]))["message"] = 1
        self.configure({"svc": {"script": "svc.lua"}, **idle})
        report = client.request("reload")
        self.assertEqual((report["added"], report["removed"], report["restarted"]), (["new"], ["n7"], ["n8"]))
        self.assertEqual(client.call("svc", "seen"), [1])
        self.kill()
        self.assertEqual(client.call("svc", "seen"), [])

    @unittest.skipIf(harness.SANITIZED, "sanitizers keep freed memory")
    def test_an_entry_that_is_kept_does_not_keep_the_configuration_that_brought_it(self):
        self.write_service()
        entries = {"large": {"script": "svc.lua", "start": "on_demand", "message": "x" * 1_000_000}}
        client = self.start_with(entries)
        for number in range(50):
            if number == 10:
                before = self.daemon.resident_bytes()
            entries[f"n{number}"] = {"script": "svc.lua", "start": "on_demand"}
            self.configure(entries)
            client.request("reload")
        self.assertLess(self.daemon.resident_bytes() - before, 15_000_000)

    def test_a_removed_entry_frees_its_name(self):
        client = self.start_service()
        client.call("svc", 1)
        self.configure({})
        client.request("reload")
        self.wait_until(lambda: not self.rows("isolates") and not self.rows("names"))
        client.open("svc")

    def test_a_name_that_a_client_holds_fails_the_reload_and_nothing_changes(self):
        client = self.start_service()
        client.call("svc", "kept")
        client.open("taken")
        self.configure({"svc": {"script": "svc.lua", "provides": ["svc", "taken"]}})
        with self.refused("exists", '"taken"'):
            client.request("reload")
        self.assertEqual(client.call("svc", "seen"), ["kept"])

    def test_an_entry_can_come_to_provide_a_name_that_its_isolate_holds(self):
        client = self.start_service(provides=[])
        self.wait_for_name("svc")
        self.configure({"svc": {"script": "svc.lua"}})
        client.request("reload")
        self.assertEqual(client.call("svc", 1), 1)
