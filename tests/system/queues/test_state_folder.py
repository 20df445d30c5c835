"""Where the state folder is, and that no `files` grant reaches it."""

import os
import subprocess
from pathlib import Path

import harness
from config_case import ConfigTest

# Answers [FUNCTION, PATH] with the function's result, or with its error.
OPERATOR = """
    local iso, fs = require "isoport", require "isoport.fs"
    iso.register("operator", iso.port(function(request)
      local ok, result = pcall(fs[request[1]], request[2], "new")
      if ok then return result end
      return result.code .. ": " .. result.message:match(".*: (.*)")
    end))
"""
FUNCTIONS = "read", "list", "stat", "append", "write", "replace", "remove", "mkdir"
INSIDE = "denied: it is in the daemon's state folder, which no grant reaches; use another folder"
ON_THE_WAY = "denied: the daemon's state folder is reached through it"


class Place(ConfigTest):
    def state_with(self, config, *flags, **environment):
        daemon = self.start_configured(config, *flags, env=environment)
        state = self.status()["state"]
        daemon.stop()
        return Path(state)

    def test_it_comes_from_the_flag_then_the_file_then_the_unit_then_the_state_home(self):
        unit = {"STATE_DIRECTORY": f"{self.folder}/unit:{self.folder}/second"}
        self.assertEqual(self.state_with({"state": "kept"}, "--state", "flag", **unit), self.folder / "flag")
        self.assertEqual(self.state_with({"state": "./kept/"}, **unit), self.folder / "etc/kept")
        self.assertEqual(self.state_with({}, **unit).parent, self.folder / "unit")
        self.assertEqual(self.state_with({}).parent, self.folder / "state-home/isoport")
        self.assertEqual(self.state_with({}, XDG_STATE_HOME=None, HOME=self.folder / "home").parent,
                         self.folder / "home/.local/state/isoport")
        self.assertEqual([path.name for path in self.folder.iterdir() if path.is_dir()], ["etc"])

    def test_each_socket_has_a_default_of_its_own(self):
        first = self.state_with({})
        self.assertEqual(self.state_with({}), first)
        self.socket_path = str(self.folder / "other.sock")
        self.assertNotEqual(self.state_with({}, ISOPORT_SOCKET=self.socket_path), first)

    def test_the_default_is_named_after_the_socket_that_systemd_passes_in(self):
        if b"libsystemd.so" not in Path(harness.ISOPORTD).read_bytes():
            self.skipTest("built without libsystemd")
        by_hand = self.state_with({})
        options = [f"--setenv={name}" for name in self.environment if name.endswith(("SAN_OPTIONS", "_HOME"))]
        self.launch_daemon("systemd-socket-activate", "--listen", self.socket_path, *options,
                           harness.ISOPORTD, "--socket", self.folder / "unused.sock")
        self.assertEqual(self.status()["state"], str(by_hand))

    def test_a_reload_says_that_another_folder_needs_a_restart(self):
        self.start_configured({"state": "one"})
        for _ in range(2):
            self.assertEqual(self.reload({"state": "two"}), {"needs_restart": ["state"]})
        self.assertEqual(self.reload({}), {"needs_restart": ["state"]})
        self.assertEqual(self.status()["state"], str(self.folder / "etc/one"))
        self.assertEqual(self.reload({"state": "./one/"}), {})

    def test_so_does_another_socket_once_the_default_folder_is_in_use(self):
        self.start_configured({"socket": self.socket_path, "queues": {"work": {}}},
                              env={"ISOPORT_SOCKET": None})
        self.assertEqual(self.reload({"socket": "other", "queues": {"work": {}}}),
                         {"needs_restart": ["socket"]})
        self.observer.post("work", "job")
        self.assertEqual(self.reload(), {"needs_restart": ["socket", "state"]})

    def test_the_flag_still_wins_after_a_reload(self):
        self.start_configured({"state": "one"}, "--state", "flag")
        self.assertEqual(self.reload({"state": "two"}), {})

    def test_the_check_finds_a_folder_that_cannot_work_and_creates_none(self):
        self.write_config("", "file")
        self.assert_refused({"state": "file"}, "state: ", "etc/file: Not a directory")
        self.assert_refused({"state": "file/state"}, "state: ", "etc/file/state: Not a directory")
        self.assert_refused({"state": "x/" * 200}, "state: ", "longer than 400 bytes")
        self.assert_refused({"state": 1}, "line 1, column 11: state: expected text")
        self.environment["XDG_STATE_HOME"] = self.folder / "etc/file"
        keeper = {"script": "file", "grants": {"store": "a"}}
        for config in ({"queues": {"a": {}}}, {"isolates": {"a": keeper}}):
            self.assert_refused(config, "state: ", "Not a directory")
        self.write_config({})
        self.assertEqual(self.check().returncode, 0)
        self.write_config({"state": "new/state"})
        self.assertEqual(self.check().returncode, 0)
        self.assertFalse((self.folder / "etc/new").exists())
        self.write_config({"state": "other"}, "conf.d/a.json")
        self.assert_refused(None, "a.json, line 1, column 2", 'the setting "state" is repeated')


class Grants(ConfigTest):
    def setUp(self):
        super().setUp()
        self.write_lua(OPERATOR, "etc/operator.lua")
        self.secret = self.write_file("home/state/secret", "jobs")
        self.state, self.home = self.secret.parent, self.folder / "home"

    def config(self, *folders):
        grants = {"files": [*map(str, folders)]}
        return {"isolates": {"operator": {"script": "operator.lua", "grants": grants}}}

    def start(self, *folders, state=None):
        self.start_configured(self.config(*folders), "--state", state or self.state)

    def do(self, function, path):
        return self.observer.call("operator", [function, str(path)])

    def assert_out_of_reach(self, *paths):
        for path in paths:
            self.assertEqual({name: self.do(name, path) for name in FUNCTIONS},
                             dict.fromkeys(FUNCTIONS, INSIDE), path)
        self.assertEqual((os.listdir(self.state), self.secret.read_text()), (["secret"], "jobs"))

    def test_no_grant_of_a_folder_above_it_reaches_it(self):
        for folder in ("/", self.home):
            self.start(folder)
            self.assert_out_of_reach(self.state, self.secret, self.state / "new", self.state / "a/b",
                                     f"{self.home}/x/../state/./secret", f"/proc/self/root{self.secret}",
                                     "../home/state/secret")
            self.daemon.stop()

    def test_its_neighbours_stay_in_reach_and_a_listing_leaves_it_out(self):
        self.start(self.home)
        for name in ("state2", "stat", "other/state"):
            self.assertIsNone(self.do("mkdir", self.home / name))
            self.assertIsNone(self.do("write", self.home / name / "file"))
            self.assertEqual(self.do("read", self.home / name / "file"), "new")
        self.assertEqual(self.do("list", self.home), ["other", "stat", "state2"])
        self.assertEqual(self.do("list", self.home / "other"), ["state"])

    def test_no_link_leads_into_it(self):
        (self.home / "soft").symlink_to("state")
        os.link(self.secret, self.home / "hard")
        os.link(self.write_file("home/plain", "text"), self.home / "twin")
        self.start(self.home, self.home / "soft")
        self.assert_out_of_reach(self.home / "soft/secret", self.home / "hard")
        self.assertEqual(self.do("read", self.home / "twin"), "text")

    def test_the_link_by_which_the_daemon_finds_it_cannot_be_removed(self):
        (self.home / "link").symlink_to(".")
        self.start(self.home, state=self.home / "link/state")
        self.assert_out_of_reach(self.secret)
        self.assertEqual(self.do("remove", self.home / "link"), ON_THE_WAY)

    def test_a_second_mount_does_not_lead_into_it(self):
        (self.folder / "again").mkdir()
        mount = ["unshare", "--map-root-user", "--mount",
                 "sh", "-ec", 'mount --bind home again; exec "$@"', "-"]
        if subprocess.run([*mount, "true"], cwd=self.folder, capture_output=True).returncode:
            self.skipTest("cannot mount a folder")
        config = self.write_config(self.config(self.folder / "again"))
        self.launch_daemon(*mount, harness.ISOPORTD, "--config", config, "--state", self.state)
        self.assert_out_of_reach(self.folder / "again/state/secret")
        self.assertEqual(self.do("list", self.folder / "again"), [])

    def test_nothing_can_take_its_place_before_it_exists(self):
        later = self.home / "not/yet"
        self.start(self.home, state=later)
        self.assert_out_of_reach(later, later / "isoport.db")
        for function in ("write", "append", "replace"):
            self.assertEqual(self.do(function, later.parent), ON_THE_WAY)
        self.assertEqual(os.listdir(self.home), ["state"])
        self.assertIsNone(self.do("mkdir", later.parent / "beside"))

    def test_a_spawned_isolate_and_its_child_are_kept_out_too(self):
        self.start(self.home)
        script = f"""
            local iso = require "isoport"
            local inbox = iso.port()
            local function peek()
              local _, problem = pcall(require("isoport.fs").read, "{self.secret}")
              return problem.code .. problem.message:match(".*(: .*)")
            end
            iso.spawn(function(parent) iso.send(parent, peek()) end, inbox,
                      {{grants = {{files = {{"{self.state}"}}}}}})
            print(peek())
            print((inbox:receive()))
            inbox:close()
        """
        self.assertEqual(self.lua_lines(script, "--grant", f"files={self.state}"), [INSIDE, INSIDE])

    def test_under_the_system_unit_a_relative_grant_with_its_name_is_refused(self):
        unit = self.folder / "var-lib"
        unit.mkdir()
        self.environment.update(STATE_DIRECTORY=unit, ISOPORT_STATE_FOLDER=unit)
        self.start_configured(self.config("."))
        name = Path(self.status()["state"]).name
        self.assert_out_of_reach(name, f"{name}/isoport.db")
        complaint = f"isolates.operator.grants.files: {unit}/{name} is in the daemon's state folder"
        self.assert_refused(self.config(name), complaint)
        self.assertEqual(self.reload(), {"restarted": ["operator"]})
        self.assert_out_of_reach(f"{name}/file")
        self.daemon.wait_for_output(complaint)
        self.assertEqual(os.listdir(unit), [])
