"""Replacing an isolate's code while it serves."""

import itertools
import threading

import pytest

import harness
from native_case import MODULES, build_module
from supervision_case import SupervisionTest

pytestmark = pytest.mark.tsan


class Reloading(SupervisionTest):
    def reload(self, **params):
        return self.observer.request("reload_isolate", name="svc", **params)

    def start_serving(self, **entry):
        client = self.start_service(**entry)
        client.call("svc", "old")
        return client

    def assert_old_code_serves(self, client):
        self.assertEqual((client.call("svc", "version"), client.call("svc", "seen")), (1, ["old"]))
        self.assertEqual(self.status()["isolates"], 1)

    def test_the_next_message_runs_the_new_code_with_the_snapshot_and_the_first_message(self):
        """Field case 25."""
        client = self.start_serving(message="first")
        self.write_service(2)
        self.assertEqual(self.reload(), [self.row()["id"]])
        answers = [client.call("svc", m) for m in ("version", "seen", "message")]
        self.assertEqual(answers, [2, ["old"], "first"])
        self.assertEqual((self.row()["restarts"], self.row()["configured"], self.daemon.log), (0, True, ""))
        client.post("svc", "raise")
        self.assertEqual(client.call("svc", "seen"), [], "a restart has no snapshot")

    def test_required_files_are_read_again(self):
        self.write_lua("return 1", "part.lua")
        self.write_service('require "part"')
        client = self.start_serving()
        self.write_lua("return 2", "part.lua")
        self.reload()
        self.assertEqual(client.call("svc", "version"), 2)

    def test_running_messages_finish_on_the_old_code_and_new_ones_wait_for_the_new(self):
        client = self.start_serving()
        running = client.start_call("svc", {"sleep": 100})
        client.call("svc", "version")
        self.write_service(2)
        reload = client.start_request("reload_isolate", name="svc")
        self.wait_until(lambda: client.call("svc", "version") == 2)
        self.assertEqual(client.value(running), 1)
        client.value(reload)

    def test_broken_new_code_leaves_the_old_serving(self):
        client = self.start_serving()
        for code, words, edit in (
            ("invalid", "svc.lua:1", {"before": "not Lua"}),
            ("failed", "before its name", {"before": 'error("before its name")'}),
            ("failed", "after its name",
             {"after": 'iso.spawn(function() iso.port() end); error("after its name")'}),
            ("failed", 'did not register "svc"', {"before": 'require("isoport").port(); do return end'}),
            ("timeout", 'did not register "svc"', {"before": "while true do end"}),
            ("timeout", 'did not register "svc"', {"before": 'require("isoport").sleep(60000)'}),
        ):
            with self.subTest(edit):
                self.write_service(2, **edit)
                timeout_ms = 300 if code == "timeout" else -1
                reload = client.start_request("reload_isolate", name="svc", timeout_ms=timeout_ms)
                self.assertEqual(client.call("svc", "version", timeout_ms=-1), 1)
                error = client.result(reload).error
                self.assertIn(words, error["message"])
                self.assertIn("old code goes on", error["message"])
                self.assertEqual(error["code"] == "timeout", code == "timeout")
                self.assert_old_code_serves(client)

    def test_new_code_may_wait_for_an_answer_by_post_before_it_registers(self):
        client = self.start_serving()
        client.open("settings")
        self.write_service(2, before="""
            local iso = require "isoport"
            local inbox = iso.port()
            iso.send("settings", inbox)
            inbox:receive()
        """)
        reload = client.start_request("reload_isolate", name="svc", timeout_ms=-1)
        inbox = client.receive().message
        self.wait_until(lambda: not self.rows("isolates", state="running"), "it to wait")
        client.post(inbox, None)
        client.value(reload)
        self.assertEqual(client.call("svc", "version"), 2)

    def test_a_hook_that_fails_calls_the_reload_off(self):
        for hook, words in (('error("no")', "hook failed"), ("return print", "snapshot"),
                            ("iso.sleep(60000)", "hook did not return")):
            with self.subTest(hook):
                self.write_service(after=f"iso.on_reload(function() {hook} end)")
                client = self.start_serving()
                reload = client.start_request("reload_isolate", name="svc", timeout_ms=500)
                error = client.result(reload).error
                self.assertIn(words, error["message"])
                self.assert_old_code_serves(client)
                self.daemon.stop()

    def test_a_message_that_does_not_finish_calls_it_off(self):
        client = self.start_serving()
        client.start_call("svc", {"sleep": 60000}, timeout_ms=-1)
        client.call("svc", "version")
        with self.refused("timeout", "did not finish"):
            self.reload(timeout_ms=50)
        self.assert_old_code_serves(client)
        self.kill()

    def test_a_running_message_can_still_hear_from_a_port_without_a_name(self):
        self.write_lua("""
            local iso = require "isoport"
            iso.register("svc", iso.port(function()
              local done = iso.completer()
              iso.send("helper", iso.port(function(m) done:complete(m) end))
              return done.future
            end))
        """, "svc.lua")
        client = self.start_service()
        client.open("helper")
        call = client.start_call("svc", None)
        back = client.receive().message
        reload = client.start_request("reload_isolate", name="svc")
        client.post(back, "heard")
        self.assertEqual(client.value(call), "heard")
        client.value(reload)

    def test_a_receive_loop_finishes_the_message_in_hand(self):
        self.write_lua("""
            local iso, _, count = require "isoport", ...
            count = count or 0
            iso.on_reload(function() return count end)
            local port = iso.port()
            iso.register("svc", port)
            while true do
              local _, reply = port:receive()
              if reply then reply(count) else iso.sleep(5); count = count + 1 end
            end
        """, "svc.lua")
        client = self.start_service()
        client.call("svc", None)
        for _ in range(20):
            client.post("svc", None)
        self.reload()
        self.assertEqual(client.call("svc", None), 20)

    def test_descendants_live_on_and_end_with_the_successor(self):
        self.write_service(
            after="if not snapshot then iso.spawn(function() iso.port() end, nil, {linked = true}) end")
        self.start_serving(restart="never")
        self.reload()
        self.assertEqual(self.status()["isolates"], 2)
        self.kill()
        self.assertEqual(self.status()["isolates"], 0)

    def test_every_instance_is_reloaded(self):
        client = self.start_service(instances=3)
        client.request("start", name="svc")
        self.write_service(2)
        self.assertEqual(sorted(self.reload()), sorted(row["id"] for row in self.rows("isolates")))
        self.assertEqual({client.call("svc", "version") for _ in range(9)}, {2})

    def test_what_cannot_be_reloaded_says_why(self):
        self.write_service(after='iso.spawn(function() iso.port() end, nil, {name = "child"})')
        client = self.start_serving()
        with self.refused("invalid", "spawned by another"):
            client.request("reload_isolate", name="child")
        self.control("pause")
        with self.refused("invalid", "paused"):
            self.reload()
        self.control("resume")
        client.request("stop", name="svc")
        with self.refused("closed", "isoport start svc"):
            self.reload()

    def test_a_thousand_reloads_keep_memory_flat(self):
        """Field case 25."""
        self.start_serving()
        for _ in range(100):
            self.reload()
        accounted, resident = self.status()["memory"], self.daemon.resident_bytes()
        for _ in range(1000):
            self.reload()
        self.wait_until(lambda: self.status()["memory"] <= accounted + 8192)
        if not harness.SANITIZED:
            self.assertLess(self.daemon.resident_bytes(), resident + (2 << 20))

    def test_a_module_is_reloaded_with_its_snapshot_its_pool_and_its_topic(self):
        def build(edition):
            build_module(self.folder / "svc.so", MODULES / "heir.c", f"-DEDITION={edition}")

        build(1)
        client = self.start_with({"svc": {"module": "svc.so", "provides": ["jobs"]}})
        for edition in (1, 2, 3):
            if edition > 1:
                build(edition)
                self.reload()
            self.assertEqual(client.call("jobs", None), [edition, edition - 1])
            client.post("news", None)
        with self.refused("failed", "the third edition stays"):
            self.reload()
        self.assertEqual(client.call("jobs", None), [3, 3])

    def test_a_module_first_finishes_the_calls_that_follow_from_a_message(self):
        build_module(self.folder / "svc.so", MODULES / "heir.c")
        client = self.start_with({"svc": {"module": "svc.so", "provides": ["jobs"]}})
        client.call("jobs", None)
        client.open("gate")
        client.post("news", True)
        gate = client.receive()
        with self.refused("timeout", "did not finish the messages"):
            self.reload(timeout_ms=50)
        reload = client.start_request("reload_isolate", name="svc", timeout_ms=-1)
        client.reply(gate, None)
        client.value(reload)
        self.assertEqual(client.call("jobs", None), [1, 1])


class UnderTraffic(SupervisionTest):
    def keep_going(self, step):
        """Repeats `step(client, number)` on a thread. What it returns stops that, and gives the count."""
        client, stopped, outcome = self.connect(), threading.Event(), []

        def run():
            try:
                for number in itertools.count():
                    if stopped.is_set():
                        return outcome.append(number)
                    step(client, number)
            except Exception as error:
                outcome.append(error)

        def stop():
            stopped.set()
            thread.join()
            self.assertIsInstance(outcome[0], int)
            return outcome[0]

        thread = threading.Thread(target=run)
        thread.start()
        self.addCleanup(stopped.set)
        return stop

    def test_through_100_reloads_and_100_crashes_only_the_crashing_calls_fail(self):
        # A handler that never suspends, so that no other call is under way when one crashes.
        client = self.start_service()

        def burst(caller, number):
            calls = [caller.start_call("svc", [number, index], timeout_ms=-1) for index in range(5)]
            self.assertEqual([caller.value(call) for call in calls], [[number, index] for index in range(5)])

        stops = [self.keep_going(burst) for _ in range(2)]
        for version in range(2, 102):
            client.call("svc", "version")
            self.write_service(version)
            self.assertEqual(len(client.request("reload_isolate", name="svc")), 1)
            self.assertEqual(client.call("svc", "version"), version)
            with self.refused("closed"):
                client.call("svc", "die")
        self.assertGreater(min(stop() for stop in stops), 0)
        client.call("svc", "version")
        self.assertEqual(self.row()["restarts"], 100)

    def test_no_post_is_lost_or_reordered_whatever_the_kind_of_name(self):
        source = """
            local iso, kind, state = require "isoport", ...
            state = state or {next = 0, wrong = 0}
            iso.on_reload(function() return state end)
            iso.register("stream", iso.port(function(m)
              if m ~= state.next then state.wrong = state.wrong + 1 end
              state.next = m + 1
            end), kind)
            iso.register("state", iso.port(function() return state end))
        """
        path = self.write_lua(source, "svc.lua")

        def burst(sender, number):
            posts = [sender.start_post("stream", number * 100 + index, timeout_ms=-1) for index in range(100)]
            self.assertEqual([sender.result(post).error for post in posts], [None] * 100)

        for kind, provides in (("single", ["stream"]), ("single", None), ("pool", None), ("topic", None)):
            with self.subTest(kind=kind, provides=provides):
                # A small mailbox has senders waiting at each hand-over; a topic would rather miss messages.
                limits = {} if kind == "topic" else {"mailbox_size": "4KiB"}
                entry = {"script": "svc.lua", "message": kind, "provides": provides}
                entries = {"svc": entry} if provides else {}
                client = self.start_with(entries, **limits)
                if not provides:
                    client.request("spawn", path=str(path), name="svc", message=kind)
                self.wait_for_name("state")
                stop = self.keep_going(burst)
                for _ in range(40):
                    client.request("reload_isolate", name="svc")
                    client.call("state", None, timeout_ms=-1)
                count = stop() * 100
                self.wait_until(lambda: client.call("state", None)["next"] == count)
                self.assertEqual((client.call("state", None)["wrong"], self.status()["dead_letters"]), (0, 0))
                self.assertEqual(self.daemon.stop(), 0)
