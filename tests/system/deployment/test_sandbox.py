"""The daemon in a sandbox like the system unit's, without systemd. scripts/boot-test has the real unit."""

import os
import shutil
import stat

import wire
from access_case import needs_root
from cluster_case import needs_libnats
from config_case import ConfigTest
from container_case import needs_mounts
from harness import ISOPORTD

NOBODY = 65534

# Replies with the content of the file that it is asked to append to.
APPENDER = """
    local iso, fs = require "isoport", require "isoport.fs"
    iso.register("appender", iso.port(function(path)
      fs.append(path, "x")
      return fs.read(path)
    end))
"""

LISTENER = 'require("isoport.net").listen(...)'


def appender(*folders, script="appender.lua"):
    return {"isolates": {"appender": {"script": script, "grants": {"files": list(folders)}}}}


class FilesFolder(ConfigTest):
    def setUp(self):
        super().setUp()
        self.state = self.folder / "state"
        self.environment["ISOPORT_STATE_FOLDER"] = self.state
        self.write_lua(APPENDER, "etc/appender.lua")

    def test_a_relative_folder_is_made_in_the_files_folder_and_outlasts_a_restart(self):
        for content in ("x", "xx"):
            daemon = self.start_configured(appender("shop/data"))
            self.assertEqual(self.observer.call("appender", "shop/data/file"), content)
            self.assertEqual((daemon.stop(), daemon.log), (0, ""))
        self.assertEqual((self.state / "shop/data/file").read_text(), "xx")
        self.assertFalse((self.folder / "etc/shop").exists())

    def test_without_the_variable_it_stays_beside_the_configuration(self):
        (self.folder / "etc/data").mkdir()
        self.start_configured(appender("data"), env={"ISOPORT_STATE_FOLDER": None})
        self.observer.call("appender", "data/file")
        self.assertEqual((self.folder / "etc/data/file").read_text(), "x")

    def test_every_layout_of_entry_and_script_finds_the_same_folder(self):
        self.start_configured({})
        self.write_lua(APPENDER, "etc/conf.d/appender.lua")
        elsewhere = str(self.write_lua(APPENDER, "opt/appender.lua"))
        layouts = [("../appender.lua", "../data", "data/file"), ("../appender.lua", "data", "./data//file"),
                   ("appender.lua", "../data", "../data/file"), ("appender.lua", "data", "data/file"),
                   (elsewhere, "data", "data/file")]
        for count, (script, folder, path) in enumerate(layouts, 1):
            self.write_config(appender(folder, script=script), "conf.d/appender.json")
            self.reload()
            self.assertEqual(self.observer.call("appender", path), "x" * count)
        self.assertEqual((self.state / "data/file").read_text(), "x" * len(layouts))

    def test_a_path_into_a_granted_folder_never_leads_to_another(self):
        self.start_configured({})
        for name in ("shop", "blog"):
            self.write_lua(APPENDER, f"etc/{name}/appender.lua")
        self.write_file("etc/shop/data/kept/file", "")
        layouts = [("shop", ["data", "shop/data"], "data/file", self.state / "shop/data/file"),
                   ("blog", ["data", "blog/data"], "data/file", self.state / "blog/data/file"),
                   ("shop", ["."], "file", self.state / "shop/file"),
                   ("blog", ["data", "blog"], "data/other", self.state / "blog/data/other"),
                   ("shop", ["data", f"{self.folder}/etc/shop"], "data/a", self.folder / "etc/shop/data/a"),
                   ("shop", ["data", f"{self.folder}/etc/shop/data/kept"], "data/kept/file",
                    self.folder / "etc/shop/data/kept/file")]
        (self.state / "shop").mkdir(parents=True)
        for name, folders, path, file in layouts:
            self.reload(appender(*folders, script=f"{name}/appender.lua"))
            self.assertEqual((self.observer.call("appender", path), file.read_text()), ("x", "x"))
        self.assertEqual(os.listdir(self.state / "data"), [])

    def test_absolute_folders_and_those_outside_the_configuration_do_not_move(self):
        files = {path: self.write_file(f"etc/{path}", "") for path in ("data2/file", "../outside/file")}
        self.start_configured(appender("data", f"{self.folder}/etc/data2", "../outside"))
        for path, file in files.items():
            self.observer.call("appender", path)
            self.assertEqual(file.read_text(), "x")

    def test_a_moved_folder_gives_nothing_outside_itself(self):
        self.start_configured(appender("data"))
        (self.state / "data/link").symlink_to("..")
        for path in ("file", "data/../file", "data/link/file", "data2/file", f"{self.folder}/etc/data/file"):
            with self.subTest(path), self.refused("failed", "outside the folders"):
                self.observer.call("appender", path)

    def test_a_child_with_a_part_of_the_folder_finds_it_too(self):
        self.write_lua("""
            local iso, fs = require "isoport", require "isoport.fs"
            fs.mkdir("data/old")
            iso.spawn(function()
              fs.write("data/old/file", "child")
              iso.register("appender", iso.port(function(path) return (pcall(fs.write, path, "")) end))
            end, nil, { grants = { files = { "data/old" } } })
            iso.port(function() end)
        """, "etc/appender.lua")
        self.start_configured(appender("data"))
        self.assertIs(self.observer.call("appender", "data/file"), False)
        self.assertEqual((self.state / "data/old/file").read_text(), "child")

    def test_files_at_the_old_place_are_pointed_out(self):
        self.write_file("etc/data/file", "old")
        daemon = self.start_configured(appender("data"))
        warning = f"this folder is {self.state}/data, so the isolate does not see the files in"
        daemon.wait_for_output(warning)
        self.assertIn(warning, self.check().stderr)

    def test_nobody_is_told_to_move_the_configuration_itself(self):
        self.write_config(appender("."))
        self.assertEqual(self.check().stderr, "")

    def test_a_relative_files_folder_is_refused(self):
        self.environment["ISOPORT_STATE_FOLDER"] = "state"
        self.assert_refused(appender("data"), "$ISOPORT_STATE_FOLDER must be an absolute path")


@needs_mounts
class Mounts(ConfigTest):
    """The daemon has a read-only folder, a private /var/tmp and an empty /run, in a namespace of its own."""

    def setUp(self):
        super().setUp()
        self.read_only = self.folder / "read-only"
        self.read_only.mkdir()
        self.private = self.folder / "systemd-private-0-isoport.service/tmp"
        self.private.mkdir(parents=True)
        self.environment["ISOPORT_STATE_FOLDER"] = self.folder / "state"
        mounts = ('mount --bind -o ro "$1" "$1" && mount --bind "$2" /var/tmp && mount -t tmpfs none /run && '
                  'mkdir -p /run/isoport/public && umask 077 && shift 2 && exec "$@"')
        self.sandbox = ["unshare", "--mount", "sh", "-ec", mounts, "sh", self.read_only, self.private]
        self.launch_daemon(*self.sandbox, ISOPORTD)

    def listen(self, path):
        return self.run_cli("spawn", self.write_lua(LISTENER), f'"{path}"', "--grant", f"listen={path}")

    def test_a_write_to_a_read_only_folder_says_what_to_change(self):
        self.spawn_lua(APPENDER, "--grant", f"files={self.read_only}")
        with self.refused("failed", "Read-only file system", f"{self.folder}/state", "ReadWritePaths="):
            self.observer.call("appender", f"{self.read_only}/file")

    def test_a_spawn_fails_for_a_folder_that_cannot_be_made(self):
        result = self.run_cli("spawn", self.write_lua(APPENDER), "--grant", "files=read-only/data")
        self.assertRegex(result.stderr, "denied: .*cannot use the granted folder .*ReadWritePaths=")
        self.spawn_lua(APPENDER, "--grant", "files=data")

    def test_the_check_refuses_a_folder_that_cannot_be_made_and_warns_of_one_that_cannot_be_written(self):
        self.write_lua(APPENDER, "etc/appender.lua")
        for folder, status, words in [(self.read_only / "data", 1, "the isolate cannot make it"),
                                      (self.read_only, 0, "but not write there")]:
            path = self.write_config(appender(str(folder)))
            result = self.run_program(*self.sandbox, ISOPORTD, "--config", path, "--check")
            self.assertEqual(result.returncode, status, result)
            self.assertRegex(result.stderr, f"isolates.appender.grants.files: .*{words}.*ReadWritePaths=")

    def test_code_in_the_private_tmp_is_missing_for_a_stated_reason(self):
        for path, source in [("/var/tmp/module.so", None), ("/var/tmp/main.lua", 'require "helper"')]:
            with self.subTest(path), self.assertRaisesRegex(wire.Refused, "PrivateTmp="):
                self.observer.request("spawn", path=path, source=source)

    def test_a_spawn_cannot_grant_a_folder_in_the_private_tmp(self):
        with self.refused("denied", "PrivateTmp=", f"grant a folder under {self.folder}/state"):
            self.observer.request("spawn", path="/main.lua", source="", grants={"files": ["/var/tmp/data"]})

    def test_the_configuration_cannot_grant_one_there_either(self):
        self.write_lua(APPENDER, "etc/appender.lua")
        path = self.write_config(appender("/var/tmp"))
        result = self.run_program(*self.sandbox, ISOPORTD, "--config", path, "--check")
        self.assertEqual(result.returncode, 1, result)
        self.daemon.stop()
        self.launch_daemon(*self.sandbox, ISOPORTD, "--config", path).wait_for_output("would be lost")
        self.reload({})
        with self.refused("denied", "isolates.appender", "PrivateTmp="):
            self.reload(appender("/var/tmp/data"))

    def test_a_shared_folder_mounted_in_the_private_tmp_can_be_granted_whatever_its_name(self):
        self.write_lua(APPENDER, "etc/appender.lua")
        shared = self.folder / "shared"
        shared.mkdir()
        for name in ("shared", "shared data"):
            (self.private / name).mkdir()
            folder = f"/var/tmp/{name}"
            bind = ["sh", "-ec", 'mount --bind "$1" "$2" && shift 2 && exec "$@"', "sh", shared, folder]
            path = self.write_config(appender(folder))
            result = self.run_program(*self.sandbox, *bind, ISOPORTD, "--config", path, "--check")
            self.assertEqual((result.returncode, result.stderr), (0, ""), name)

    def test_a_socket_that_cannot_be_shared_says_where_to_listen(self):
        for path, cause in [("/var/tmp/a.sock", "PrivateTmp="), (self.read_only / "a.sock", "Read-only")]:
            self.assertRegex(self.listen(path).stderr, f"denied: .*{cause}.*listen in /run/isoport/public")

    def test_only_a_socket_in_the_public_folder_is_open_to_all(self):
        for path, mode in [("/run/isoport/public/a.sock", 0o666), ("/run/isoport/public/../b.sock", 0o700)]:
            self.assertEqual(self.listen(path).returncode, 0)
            self.assertEqual(stat.S_IMODE(os.stat(f"/proc/{self.daemon.pid}/root{path}").st_mode), mode)
        self.daemon.wait_for_output("b.sock; if others need to, listen in /run/isoport/public")
        self.assertNotIn("a.sock", self.daemon.log)


@needs_root
class Unprivileged(ConfigTest):
    """The daemon runs as nobody."""

    def setUp(self):
        super().setUp()
        os.chown(self.folder, NOBODY, NOBODY)
        self.command = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups",
                        shutil.copy(ISOPORTD, self.folder)]

    def check(self, *flags):
        return self.run_program(*self.command, "--config", "etc/isoport.json", "--check", *flags)

    def test_a_script_in_a_private_folder_runs_and_what_it_cannot_reach_says_what_to_change(self):
        self.launch_daemon(*self.command)
        self.write_lua("return 1", "home/helper.lua")
        self.write_file("home/module.so", "")
        (self.folder / "home").chmod(0o700)
        self.assertEqual(self.cli_output("run", self.write_lua("print(1)", "home/lone.lua")), "1\n")
        for program in (self.write_lua('require "helper"', "home/main.lua"), "home/module.so"):
            self.assertIn(f"runs as uid {NOBODY}: let that user read", self.run_cli("run", program).stderr)
        script = self.write_lua('require("isoport.fs").mkdir("data")', "home/main.lua")
        result = self.run_cli("run", script, "--grant", "files=home/data")
        self.assertIn("or grant another folder", result.stderr)

    def test_the_check_refuses_a_relative_folder_beside_a_read_only_configuration(self):
        self.write_lua(APPENDER, "etc/appender.lua")
        self.assert_refused(appender("data"), "etc/data does not exist", "Permission denied")

    def test_state_that_root_owns_names_the_user_who_needs_it(self):
        self.environment["ISOPORT_STATE_FOLDER"] = self.folder / "state"
        self.write_lua(APPENDER, "etc/appender.lua")
        self.write_file("state/data/file", "")
        self.launch_daemon(*self.command, "--config", self.write_config(appender("data")))
        with self.refused("failed", f"uid {NOBODY}: give that user access, as with chown"):
            self.observer.call("appender", "data/file")

    @needs_libnats
    def test_a_secret_that_root_owns_names_the_user_who_needs_it(self):
        self.write_file("etc/node.creds", "").chmod(0o600)
        cluster = {"node": "a", "servers": ["nats://127.0.0.1:1"], "credentials": "node.creds"}
        self.assert_refused({"cluster": cluster}, "cluster.credentials", f"uid {NOBODY}: let that user read")

    def test_a_low_port_names_the_capability(self):
        with open("/proc/sys/net/ipv4/ip_unprivileged_port_start") as setting:
            if int(setting.read()) <= 80:
                self.skipTest("this machine lets every user listen on port 80")
        self.write_lua(LISTENER, "etc/web.lua")
        path = self.write_config({"isolates": {"web": {"script": "web.lua", "message": "127.0.0.1:80",
                                                       "grants": {"listen": ["127.0.0.1:80"]}}}})
        advice = "AmbientCapabilities=CAP_NET_BIND_SERVICE"
        self.assertIn(advice, self.check().stderr)
        self.launch_daemon(*self.command, "--config", path).wait_for_output(advice)
