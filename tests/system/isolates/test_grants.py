"""How an isolate gets its grants, and that a child's grants are never wider than its parent's."""

import os

import harness
from fs_case import FilesTest
from native_case import MODULES, build_module
from supervision_case import SupervisionTest


class SpawnParam(harness.SystemTest):
    def spawn(self, grants):
        return self.observer.request("spawn", path=str(self.folder / "a.lua"), source="", grants=grants)

    def test_every_kind_is_accepted(self):
        grants = {"listen": ["127.0.0.1:8080"], "connect": [], "files": [str(self.folder)], "inspect": True,
                  "admin": None}
        self.assertIn("control_port", self.spawn(grants))

    def test_nil_is_no_grants(self):
        self.assertIn("control_port", self.spawn(None))

    def test_lists_that_do_not_fit_in_the_daemons_memory_are_refused(self):
        self.start_daemon(memory="3MiB")
        grants, spawned = {"files": ["/" + "a" * 1000] * 1000}, 0
        with self.refused("limit", "memory"):
            for spawned in range(4):
                self.observer.request("spawn", path=str(self.folder / "a.lua"), grants=grants,
                                      source='require "isoport".port()')
        self.assertGreater(spawned, 0)

    def test_a_mistake_is_refused_with_its_place(self):
        for grants, words in [
            (["files"], "must be a map"),
            ({"file": []}, 'no grant "file"'),
            ({1: []}, "a key must be a string"),
            ({"files": "/data"}, "files must be a list"),
            ({"listen": [80]}, "listen must be a list of strings"),
            ({"files": ["data"]}, 'absolute, not "data"'),
            ({"files": ["/a\0b"]}, "no NUL"),
            ({"connect": [""]}, "each of connect"),
            ({"files": ["/a"] * 1025}, "1024 at most"),
            ({"listen": ["8080"]}, '"8080" is not an address'),
            ({"admin": 1}, "admin must be true or false"),
        ]:
            with self.subTest(words), self.refused("invalid", words):
                self.spawn(grants)


class CommandLine(harness.SystemTest):
    PROBE = """
        local iso, held = require "isoport", {}
        for name, grants in pairs{
          a = {files = {"../a"}}, b = {files = {"../b"}}, inspect = {inspect = true}, admin = {admin = true},
          listen = {listen = {"127.0.0.1:1"}}, connect = {connect = {"127.0.0.1:2"}},
        } do
          held[#held + 1] = pcall(iso.spawn, function() end, nil, {grants = grants}) and name or nil
        end
        table.sort(held)
        print("held: " .. table.concat(held, " "))
    """

    def test_run_and_spawn_give_what_is_asked_and_no_more(self):
        script = self.write_lua(self.PROBE, "lua/probe.lua")
        for grants, held in [
            ([], ""),
            (["files=a", "listen=127.0.0.1:1", f"files={self.folder}/b/"], "a b listen"),
            (["connect=127.0.0.1:2", "inspect", "files=./b"], "b connect inspect"),
            (["admin"], "admin inspect"),
        ]:
            words = [word for grant in grants for word in ("--grant", grant)]
            self.assertEqual(self.cli_output("run", script, *words), f"held: {held}\n")
        self.cli_output("spawn", script, "--grant=files=a")
        self.daemon.wait_for_output("held: a\n")

    def test_a_mistake_says_what_may_be_granted(self):
        script = self.write_lua("")
        for grant, status, words in [("file=a", 2, "files=FOLDER"), ("files=", 2, "files=FOLDER"),
                                     ("listen", 2, "listen=ADDRESS"), ("admin=no", 2, "inspect or admin"),
                                     ("listen=8080", 1, "HOST:PORT")]:
            result = self.run_cli("run", script, "--grant", grant)
            self.assertEqual(result.returncode, status, result)
            self.assertIn(words, result.stderr)


class Configured(SupervisionTest):
    def test_a_wrong_address_is_refused_with_its_place(self):
        grants = {"connect": ["localhost:80", "localhost"]}
        path = self.configure({"a": {"script": "a.lua", "grants": grants}})
        result = self.run_program(harness.ISOPORTD, "--check", "--config", path)
        self.assertEqual(result.returncode, 1)
        self.assertIn('isolates.a.grants.connect[1]: "localhost" is not an address', result.stderr)


class Children(FilesTest):
    def test_a_child_has_its_parents_grants_unless_it_is_given_fewer(self):
        self.write_file("data/a", "")
        self.write_file("data/sub/b", "")
        self.write_lua("""
            local port, read = ..., require "isoport.fs".read
            port:send(tostring(pcall(read, "data/a")) .. " " .. tostring(pcall(read, "data/sub/b")))
        """, "child.lua")
        self.check("""
            local function probe(port)
              port:send(code(fs.read, "data/a") .. " " .. code(fs.read, "data/sub/b"))
            end
            local function child(fn, grants)
              iso.spawn(fn, inbox, {grants = grants})
              return inbox:receive()
            end
            print(child(probe))                                     --> ok ok
            print(child(probe, {}), child(probe, {files = {}}))     --> denied denied denied denied
            print(child(probe, {files = {"data/sub"}}))             --> denied ok
            print(child(function(port) iso.spawn(probe, port) end, {files = {"data/sub"}}))    --> denied ok
            local function widen(port)
              port:send(code(iso.spawn, print, nil, {grants = {files = {"data"}}}))
            end
            print(child(widen, {files = {"data/sub"}}))             --> denied
            iso.spawn_file("child.lua", inbox, {name = "child", grants = {files = {"data/sub"}}})
            print(inbox:receive())                                  --> false true
        """)

    def test_asking_for_more_is_denied(self):
        os.symlink("..", self.data / "up")
        self.check("""
            local function ask(grants) return code(iso.spawn, function() end, nil, {grants = grants}) end
            print(ask{listen = {"127.0.0.1:80"}}, ask{inspect = true, admin = false})         --> ok ok
            print(ask{listen = {"*:80"}}, ask{connect = {"127.0.0.1:80"}}, ask{admin = true})
            --> denied denied denied
            print(ask{files = {"."}}, ask{files = {"data/up"}}, ask{files = {"data", "data2"}})
            --> denied denied denied
            print(ask{file = {}}, ask{listen = {"80"}}, ask{files = "data"}, ask(true))
            --> invalid invalid invalid invalid
            try(iso.spawn, print, nil, {grants = {files = {"other"}}})
            --> denied: iso.spawn: a child cannot be granted files=other, which this isolate lacks
        """, grants={"files": [str(self.data)], "listen": ["127.0.0.1:*"], "inspect": True})

    def test_a_childs_folder_that_becomes_a_link_gives_it_nothing_more(self):
        self.write_file("other/secret", "secret")
        client = self.connect()
        self.spawn(client, """
            iso.spawn(function()
              iso.register("child", iso.port(function()
                return select(2, pcall(require "isoport.fs".read, "data/later/secret")).code
              end))
            end, nil, {grants = {files = {"data/later"}}})
        """, grants={"files": [str(self.data)]})
        self.wait_for_name("child")
        self.assertEqual(client.call("child", None), "not_found")
        os.symlink("../other", self.data / "later")
        self.assertEqual(client.call("child", None), "denied")

    LONG_LIST = """
        local folders = {}
        for index = 1, 250 do folders[index] = "data/" .. ("a"):rep(3800) end
    """

    def test_a_childs_lists_are_accounted_for_while_it_lives(self):
        client = self.connect()
        before = self.status()["memory"]
        self.spawn(client, self.LONG_LIST + """
        iso.spawn(function() iso.register("child", iso.port(function() iso.exit() end)) end, nil,
                  {grants = {files = folders}})
        """, name="parent", grants={"files": [str(self.data)]})
        self.wait_for_name("child")
        self.wait_until(lambda: not self.rows("isolates", name="parent"))
        self.assertGreater(self.status()["memory"], before + 250 * 3800)
        self.cli_output("post", "child", "null")
        self.wait_for_memory(before)

    def test_the_lists_of_children_that_have_ended_do_not_pile_up(self):
        self.start_daemon(memory="12MiB")
        self.check(self.LONG_LIST + """
        for _ = 1, 30 do
          iso.spawn(function() end, nil, {grants = {files = folders}, on_exit = inbox})
          inbox:receive()
        end
        print("done") --> done
        """)

    def test_loading_a_module_needs_admin(self):
        build_module(self.folder / "edition.so", "-DEDITION=1", MODULES / "edition.c")
        self.check("""
            try(iso.spawn_file, "edition.so", "loaded")
            --> denied: iso.spawn_file: edition.so is a module, and loading one needs the grant admin
        """, grants={"inspect": True})
        self.check("""
            local handle = iso.spawn_file("edition.so", "loaded", {on_exit = inbox})
            print(iso.lookup("loaded", true):call()[1])             --> 1
            handle:kill()
            inbox:receive()
        """, grants={"admin": True})
