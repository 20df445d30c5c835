"""Starting isolates over the wire, and hearing from them through a console."""

import pytest

import wire
from protocol_case import ECHO, ProtocolTest

pytestmark = [pytest.mark.tsan, pytest.mark.transport]

IDLE = 'require("isoport").port()'
REPORT = 'require("isoport").send("boss", ...)'


class SpawningTest(ProtocolTest):
    def setUp(self):
        super().setUp()
        self.client, self.port = self.holder("boss")

    def next_message(self):
        return self.client.receive().message


class Spawning(SpawningTest):
    def test_spawn_gives_a_handle_and_isolate_finds_it_by_id_or_name(self):
        handle = self.spawn(self.client, IDLE, name="idler")
        keys = ("control_port", "pause_capability", "terminate_capability")
        self.assertEqual([handle[key].code for key in keys], [1, 2, 2])
        self.assertNotEqual(handle["pause_capability"], handle["terminate_capability"])
        self.assertEqual(self.client.request("isolate", id=handle["id"]), handle)
        self.assertEqual(self.client.request("isolate", name="idler"), handle)

    def test_isolate_refuses_what_matches_none_or_several(self):
        for params in ({"name": "twin"}, {"id": 999_999}, {"id": self.client.hello["id"]}):
            with self.refused("not_found"):
                self.client.request("isolate", **params)
        for _ in range(2):
            self.spawn(self.client, IDLE, name="twin")
        with self.refused("invalid", "twin"):
            self.client.request("isolate", name="twin")
        with self.refused("invalid"):
            self.client.request("isolate")

    def test_the_script_gets_the_message_and_sends_under_its_own_id(self):
        handle = self.spawn(self.client, REPORT, message={"list": [1, None]})
        delivery = self.client.receive()
        self.assertEqual((delivery.sender[0], delivery.message), (handle["id"], {"list": [1, None]}))

    def test_source_may_be_str_or_bin_and_without_it_the_file_is_read(self):
        path = str(self.write_file("file.lua", 'require("isoport").send("boss", "from the file")'))
        for source, expected in ((None, "from the file"), (REPORT, 1), (REPORT.encode() + b" -- \xff", 1)):
            self.client.request("spawn", path=path, source=source, message=1)
            self.assertEqual(self.next_message(), expected)

    def test_the_path_is_required_and_absolute(self):
        for path in (None, "relative.lua", "", "/a\0b.lua"):
            with self.subTest(path), self.refused("invalid", "path"):
                self.client.request("spawn", path=path, source="")

    def test_a_file_that_cannot_be_read_is_named(self):
        for path in (str(self.folder / "missing.lua"), str(self.folder)):
            result = self.client.result(self.client.start_request("spawn", path=path))
            self.assertIn(path, result.error["message"])

    def test_the_default_name_is_the_files(self):
        handle = self.spawn(self.client, IDLE)
        self.assertEqual(self.rows("isolates", id=handle["id"])[0]["name"], "script.lua")

    def test_a_script_that_does_not_compile_is_invalid_with_its_file_and_line(self):
        for params in ({}, {"wait": False}, {"paused": True}):
            with self.refused("invalid", "script.lua:2"):
                self.spawn(self.client, "local a = 1\nlocal = 2", **params)
        self.assertEqual(self.rows("isolates"), [])

    def test_spawn_waits_until_the_entry_returns_or_first_suspends(self):
        self.spawn(self.client, "for _ = 1, 3e6 do end" + ECHO + "iso.sleep(3600000)")
        self.assertEqual(self.client.call("echo", 1), 1)

    def test_an_entry_that_raises_fails_the_spawn(self):
        with self.refused("failed", "script.lua:1", "no good"):
            self.spawn(self.client, 'error("no good")')

    def test_without_wait_the_result_comes_while_the_entry_runs(self):
        handle = self.spawn(self.client, "while true do end", wait=False)
        self.wait_until(lambda: self.rows("isolates", id=handle["id"], state="running"), "it to run")

    def test_a_spawn_ends_when_its_isolate_is_killed_before_the_entry_returns(self):
        spawn = self.client.start_request("spawn", path="/spin.lua", source="while true do end")
        [row] = self.wait_until(lambda: self.rows("isolates", state="running"), "it to run")
        self.control(self.client, "kill", self.client.request("isolate", id=row["id"]), priority="immediate")
        self.assertIn(self.client.result(spawn).code, ("closed", "failed"))

    def test_a_paused_start_runs_nothing_until_its_pause_capability_is_resumed(self):
        handle = self.spawn(self.client, REPORT, message="ran", paused=True)
        self.control(self.client, "ping", handle, listener=self.port, response="paused")
        self.assertEqual([self.next_message(), *self.drain(self.client)], ["paused"])
        self.control(self.client, "resume", handle, token=handle["pause_capability"])
        self.assertEqual(self.next_message(), "ran")

    def test_on_error_gets_the_error_and_then_on_exit_gets_nil(self):
        on_exit = self.client.open()
        self.spawn(self.client, 'error("no good")', wait=False, on_error=self.port, on_exit=on_exit)
        error, ending = self.client.receive(), self.client.receive()
        self.assertEqual((error.port, len(error.message), ending.port, ending.message),
                         (self.port, 2, on_exit, None))
        self.assertIn("no good", error.message[0])

    def test_errors_need_not_be_fatal(self):
        self.spawn(self.client, ECHO + 'error("no good")', wait=False, errors_are_fatal=False,
                   on_error=self.port)
        self.next_message()
        self.assertEqual(self.client.call("echo", 1), 1)

    def test_memory_is_the_isolates_limit_in_bytes(self):
        source = 'local text = ("x"):rep(1 << 20)'
        self.spawn(self.client, source, memory=8 << 20)
        with self.refused("failed", "memory"):
            self.spawn(self.client, source, memory=512 << 10)

    def test_only_a_linked_isolate_ends_when_its_spawner_disconnects(self):
        self.spawn(self.client, ECHO)
        linked = self.spawn(self.client, "while true do end", linked=True, wait=False)
        self.client.close()
        self.wait_for_death(linked)
        self.assertEqual(self.connect().call("echo", 1), 1)


class Console(SpawningTest):
    FAMILY = """
        local iso = require "isoport"
        iso.spawn(function()
          local inner = require "isoport"
          inner.spawn(function() require("isoport").port() print("grandchild") end)
          inner.port()
        end)
        iso.register("head", iso.port(function() iso.exit() end))
    """

    def test_a_console_gets_each_line_as_bin_and_last_the_exit(self):
        self.spawn(self.client, r'print("one", 2) print("\xff")', console=self.port)
        self.assertEqual([self.next_message() for _ in range(3)],
                         [{"print": b"one\t2"}, {"print": b"\xff"}, {"exit": "exited"}])
        self.assertEqual((self.drain(self.client), self.daemon.log), ([], ""))

    def test_a_console_gets_an_uncaught_error_with_its_traceback_and_isolate(self):
        self.spawn(self.client, 'error("no good")', console=self.port, name="clumsy", wait=False)
        report = self.next_message()
        self.assertEqual((sorted(report), report["isolate"]), (["error", "isolate", "traceback"], "clumsy"))
        self.assertIn("no good", report["error"])
        self.assertIn("script.lua:1", report["traceback"])
        self.assertEqual(self.next_message(), {"exit": "failed"})

    def test_descendants_print_to_the_console_and_end_with_the_isolate(self):
        self.spawn(self.client, self.FAMILY, console=self.port)
        self.assertEqual(self.next_message(), {"print": b"grandchild"})
        self.assertEqual(len(self.rows("isolates")), 3)
        self.client.post("head", None)
        self.assertEqual(self.next_message(), {"exit": "exited"})
        self.wait_until(lambda: not self.rows("isolates"), "the descendants to end")
        self.assertEqual(self.drain(self.client), [])

    def test_the_isolate_and_its_descendants_end_when_the_console_closes(self):
        self.spawn(self.client, self.FAMILY, console=wire.port_value(self.port))
        self.next_message()
        self.client.request("close", port=self.port)
        self.wait_until(lambda: not self.rows("isolates"), "the family to end")

    def test_without_a_console_print_goes_to_the_log_under_the_isolates_name_and_escaped(self):
        self.spawn(self.client, r'print("red\27[31m\rtext")', name="talker")
        self.daemon.wait_for_output("text")
        self.assertRegex(self.daemon.log, r"\A[ -~]*talker[ -~]*red[ -~]*text\n\Z")
