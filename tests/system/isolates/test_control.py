"""Pausing, killing, pinging and listening to an isolate over the wire."""

import pytest

import wire
from protocol_case import ProtocolTest

pytestmark = pytest.mark.tsan

SUBJECT = """
    local iso = require "isoport"
    iso.register("subject", iso.port(function(message)
      if message == "raise" then return iso.microtask(function() error("as asked") end) end
      iso.send("boss", message)
      while message == "spin" do end
    end))
    iso.on_stop(function() iso.send("boss", "stop hook") end)
"""


class Control(ProtocolTest):
    def setUp(self):
        super().setUp()
        self.client, self.port = self.holder("boss")
        self.handle = self.spawn(self.client, SUBJECT)

    def do(self, method, **params):
        return self.control(self.client, method, self.handle, **params)

    def expect(self, *messages):
        self.assertEqual([self.client.receive().message for _ in messages], list(messages))

    def assert_holds_back_its_messages(self):
        # The second ping is sent after the first is answered, so the backlog has had its chance.
        for _ in range(2):
            self.do("ping", listener=self.port, response="pong")
            self.expect("pong")

    def assert_serves(self):
        self.client.post("subject", "alive")
        self.expect("alive")

    def test_an_isolate_is_paused_until_every_token_is_resumed(self):
        first, second = self.do("pause"), self.do("pause")
        self.assertEqual((first.code, second.code, first == second), (2, 2, False))
        self.client.post("subject", "held")
        self.do("resume", token=first)
        self.do("resume", token=wire.capability_value(99))
        self.assert_holds_back_its_messages()
        self.assertIsNone(self.do("resume", token=second))
        self.expect("held")

    def test_pause_takes_a_token_and_a_capability_may_be_an_integer(self):
        capability = wire.number_of(self.handle["pause_capability"])
        for _ in range(2):
            self.assertEqual(self.do("pause", capability=capability, token=77), wire.capability_value(77))
        self.client.post("subject", "held")
        self.assert_holds_back_its_messages()
        self.do("resume", capability=capability, token=77)
        self.expect("held")

    def test_resume_without_a_token_drops_them_all(self):
        self.do("pause")
        self.do("pause")
        self.do("resume")
        self.assert_serves()

    def test_a_wrong_or_missing_capability_is_ignored(self):
        for wrong in (None, 1, self.handle["terminate_capability"]):
            self.do("pause", capability=wrong)
        for wrong in (None, 1, self.handle["pause_capability"]):
            self.assertIsNone(self.do("kill", capability=wrong, priority="immediate"))
            self.assertIsNone(self.do("stop", capability=wrong))
        self.assert_serves()
        self.do("pause")
        self.do("resume", capability=self.handle["terminate_capability"])
        self.client.post("subject", "held")
        self.assert_holds_back_its_messages()

    def test_requests_to_an_isolate_that_is_gone_are_ignored(self):
        self.do("kill")
        self.wait_for_death(self.handle)
        self.assertEqual(self.do("pause").code, 2)
        for method in ("resume", "kill", "stop"):
            self.assertIsNone(self.do(method))
        for method in ("ping", "remove_exit_listener", "add_error_listener", "remove_error_listener"):
            self.assertIsNone(self.do(method, listener=self.port))
        self.assertIsNone(self.do("set_errors_fatal", fatal=False))
        self.assertEqual(self.drain(self.client), [])

    def test_an_ordinary_port_gives_no_control(self):
        self.handle["control_port"] = self.client.request("lookup", name="subject")
        self.do("kill", priority="immediate")
        self.assert_serves()

    def test_an_unknown_priority_is_invalid(self):
        with self.refused("invalid", "priority"):
            self.do("kill", priority="soon")
        self.assert_serves()

    def test_a_default_kill_waits_for_a_resume_and_then_goes_ahead_of_the_backlog(self):
        self.do("add_exit_listener", listener=self.port, response="gone")
        self.do("pause")
        self.client.post("subject", "backlog")
        self.do("kill")
        self.assert_holds_back_its_messages()
        self.do("resume")
        self.expect("gone")

    def test_in_an_endless_loop_only_immediate_requests_are_served(self):
        self.do("add_exit_listener", listener=self.port, response="gone")
        self.client.post("subject", "spin")
        self.expect("spin")
        self.do("ping", listener=self.port, response="waits", priority="before_next_event")
        self.do("kill")
        self.do("ping", listener=self.port, response="immediate")
        self.expect("immediate")
        self.do("kill", priority="immediate")
        self.expect("gone")
        self.assertEqual(self.drain(self.client), [])

    def test_a_ping_before_the_next_event_goes_ahead_of_the_backlog(self):
        self.do("pause")
        self.client.post("subject", "backlog")
        self.do("ping", listener=self.port, priority="before_next_event")
        self.do("resume")
        self.expect(None, "backlog")

    def test_stop_refuses_new_messages_finishes_the_backlog_and_runs_the_hook(self):
        self.do("add_exit_listener", listener=self.port, response="gone")
        port = self.client.request("lookup", name="subject")
        self.do("pause")
        self.client.post(port, "backlog")
        self.do("stop")
        self.assert_holds_back_its_messages()
        with self.refused("closed"):
            self.client.post(port, "late")
        self.do("resume")
        self.expect("backlog", "stop hook", "gone")

    def test_a_paused_isolate_goes_on_stopping_when_it_is_resumed(self):
        self.do("pause")
        self.client.post("subject", "backlog")
        self.do("stop")
        with self.refused("closed", "stopping"):
            self.client.post("subject", "late")
        self.assert_holds_back_its_messages()
        self.do("resume")
        self.expect("backlog", "stop hook")

    def test_an_exit_listener_gets_one_message_with_the_last_response(self):
        removed = self.client.open()
        for listener, response in ((self.port, "first"), (removed, "removed"), (self.port, {"last": [1]})):
            self.do("add_exit_listener", listener=listener, response=response)
        self.do("remove_exit_listener", listener=removed)
        self.do("kill")
        self.wait_for_death(self.handle)
        self.expect({"last": [1]})
        self.assertEqual(self.drain(self.client), [])

    def test_an_exit_listener_stays_if_its_new_response_is_refused(self):
        client, listener = self.holder()
        handle = self.spawn(client, "require('isoport').port()")
        self.control(client, "add_exit_listener", handle, listener=listener, response="first")
        with self.refused("too_large"):
            self.control(client, "add_exit_listener", handle, listener=listener,
                         response=bytes(client.hello["message_size"]))
        self.control(client, "kill", handle)
        self.assertEqual(client.receive().message, "first")

    def test_an_exit_listener_added_after_death_fires_at_once(self):
        self.do("kill")
        self.wait_for_death(self.handle)
        self.do("add_exit_listener", listener=self.port, response="long gone")
        self.expect("long gone")

    def test_an_error_listener_hears_errors_until_it_is_removed(self):
        self.do("set_errors_fatal", fatal=False)
        self.do("add_error_listener", listener=self.port)
        for _ in range(2):
            self.client.post("subject", "raise")
            text, traceback = self.client.receive().message
            self.assertIn("as asked", text)
            self.assertIn("script.lua:3", traceback)
        self.do("remove_error_listener", listener=self.port)
        self.client.post("subject", "raise")
        self.assert_serves()

    def test_errors_stay_fatal_without_the_terminate_capability(self):
        self.do("add_exit_listener", listener=self.port, response="gone")
        self.do("set_errors_fatal", fatal=False, capability=self.handle["pause_capability"])
        self.client.post("subject", "raise")
        self.expect("gone")

    def test_a_kill_is_not_an_error(self):
        self.do("add_error_listener", listener=self.port)
        self.do("add_exit_listener", listener=self.port, response="gone")
        self.do("kill", priority="immediate")
        self.expect("gone")
        self.assertEqual(self.drain(self.client), [])
