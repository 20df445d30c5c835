"""A configured isolate's state on a slow disk, through restarts, reloads and the daemon's own end."""

import json
import os
import signal

import pytest

import harness
import wire
from build_tree import class_folder, output_of
from native_case import MODULES
from supervision_case import SupervisionTest

pytestmark = [pytest.mark.asan, pytest.mark.tsan]

KEEPER = """
    local iso, fs = require "isoport", require "isoport.fs"
    local function load()
      local ok, text = pcall(fs.read, "data/state")
      if not ok and text.code ~= "not_found" then error(text) end
      return ok and text or "none"
    end
    local last_words
    iso.on_stop(function() if last_words then fs.replace("data/state", last_words) end end)
    iso.register("svc", iso.port(function(m)
      if m.save then return fs.replace("data/state", m.save) end
      if m.later then iso.microtask(function() fs.replace("data/state", m.later) end) end
      if m.crowd then
        local port = iso.port()
        for n = 1, m.crowd do
          iso.spawn(function() iso.microtask(function() port:send() end) fs.replace("data/" .. n, "") end)
          port:receive()
        end
      end
      last_words = m.last_words
      return m.load and load()
    end))
"""


class State(SupervisionTest):
    @classmethod
    def setUpClass(cls):
        cls.slow_disk = class_folder(cls) / "slow_disk.so"
        output_of(*os.environ.get("CC", "cc").split(), "-shared", "-fPIC", "-o", cls.slow_disk,
                  MODULES / "slow_disk.c")

    def setUp(self):
        super().setUp()
        self.data, self.gate, self.reached = (self.folder / name for name in ("data", "gate", "reached"))
        self.data.mkdir()
        self.write_lua(KEEPER, "svc.lua")
        self.start()

    def start(self):
        path = self.write_file("isoport.json", json.dumps({
            "workers": {"max": 1, "idle": "50ms"},
            "isolates": {"svc": {"script": "svc.lua", "grants": {"files": ["data"]}}}}))
        self.launch_daemon(harness.ISOPORTD, "--config", path, env={
            "LD_PRELOAD": self.slow_disk, "SLOW_DISK": self.gate, "SLOW_DISK_REACHED": self.reached,
            "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"})
        self.client = self.connect()

    def ask(self, **message):
        return self.client.call("svc", message)

    def stall(self, **message):
        """Leaves the message's replace in its first fsync, until the gate is removed."""
        self.gate.touch()
        self.ask(**message)
        self.wait_until(self.reached.exists, "an fsync")

    def assert_next_read_waits_for(self, text):
        read = self.client.start_call("svc", {"load": True})
        self.ask(nothing=True)
        self.assert_other_isolates_use_files()
        self.gate.unlink()
        self.assertEqual(self.client.value(read), text)

    def assert_other_isolates_use_files(self):
        source = """
            local fs = require "isoport.fs"
            fs.write("data/other", "done"); (...):send(fs.read("data/other"))
        """
        self.client.request("spawn", path=str(self.folder / "other.lua"), source=source,
                            message=wire.port_value(self.client.open()),
                            grants={"files": [str(self.data)]})
        self.assertEqual(self.client.receive().message, "done")

    def test_state_outlasts_the_daemon_and_a_stop_hook_finishes_its_replace(self):
        self.assertEqual(self.ask(load=True), "none")
        self.ask(save="first")
        self.daemon.kill()
        self.start()
        self.assertEqual(self.ask(load=True, last_words="second"), "first")
        self.gate.touch()
        self.daemon.send_signal(signal.SIGTERM)
        self.wait_until(self.reached.exists, "the stop hook's fsync")
        self.gate.unlink()
        self.assertEqual(self.daemon.wait(), 0)
        self.assertEqual(self.daemon.log, "")
        self.start()
        self.assertEqual(self.ask(load=True), "second")

    def test_a_daemon_killed_in_a_replace_leaves_the_old_content_and_the_next_replace_tidies_up(self):
        self.ask(save="old")
        self.stall(later="new")
        self.daemon.kill()
        self.gate.unlink()
        self.assertEqual(len(os.listdir(self.data)), 2)
        self.start()
        self.assertEqual(self.ask(load=True), "old")
        self.ask(save="newer")
        self.assertEqual(os.listdir(self.data), ["state"])

    def test_after_a_restart_a_read_comes_behind_all_that_was_under_way(self):
        self.stall(later="first")
        for text in "second", "third":
            self.ask(later=text)
            self.ask(nothing=True)
            self.kill()
        self.assert_next_read_waits_for("third")

    def test_after_a_reload_too(self):
        self.stall(later="first")
        self.ask(later="second")
        self.cli_output("reload", "svc")
        self.assert_next_read_waits_for("second")

    def test_threads_for_files_are_bounded_and_retire(self):
        self.stall(crowd=100)
        self.wait_until(lambda: len(os.listdir(self.data)) >= 32, "32 temporary files")
        self.ask(nothing=True)
        self.assertEqual(len(os.listdir(self.data)), 32)
        self.gate.unlink()
        self.wait_until(lambda: set(os.listdir(self.data)) == {str(n + 1) for n in range(100)}, "all files")
        self.wait_until(lambda: self.status()["workers"] == 0, "the workers to retire")
