"""require, iso.spawn_file, and how a script's text is read."""

import os

import harness
from lua_values_case import ValuesTest


class Require(ValuesTest):
    def test_a_name_is_a_file_or_a_folder_with_init_under_the_scripts_folder(self):
        self.write_file("app/shapes/circle.lua", 'return ... .. " " .. require "tools"')
        self.write_file("app/tools/init.lua", 'return "from init"')
        self.write_file("tools.lua", 'return "from the working folder"')
        self.write_file("app/main.lua", 'print(require "shapes.circle")')
        self.assertEqual(self.cli_output("run", "app/main.lua"), "shapes.circle from init\n")

    def test_a_module_runs_once_in_an_isolate(self):
        self.write_file("once.lua", 'print("ran")')
        self.assert_prints('print(require "once", require "once")', "ran", "true\ttrue")

    def test_a_module_may_suspend(self):
        self.write_file("slow.lua", 'require("isoport").sleep(1) return "woke"')
        self.assert_prints('print(require "slow")', "woke")

    def test_a_module_that_another_event_is_loading_is_refused(self):
        self.write_file("slow.lua", "gate:receive()")
        self.assert_prints("""
            gate = iso.port()
            iso.timer(0, function() print(select(2, pcall(require, "slow")).code) gate:send(1) end)
            print(require "slow")
            gate:close()
        """, "invalid", "true")

    def test_a_module_that_raised_can_be_required_again(self):
        self.write_file("moody.lua", 'assert(ready) return "loaded"')
        self.assert_prints('print((pcall(require, "moody"))) ready = true print(require "moody")',
                           "false", "loaded")

    def test_built_in_modules_come_before_files(self):
        self.write_file("string.lua", 'return "impostor"')
        self.assert_prints('print(require "string" == string, require "_G" == _G)', "true\ttrue")

    def test_a_missing_module_is_refused_with_the_files_that_were_tried(self):
        self.assert_raises('require "a.b"', "not_found", "a/b.lua", "a/b/init.lua", str(self.folder))

    def test_a_syntax_error_in_a_module_gives_its_file_and_line(self):
        self.write_file("broken.lua", "\n\nreturn +")
        self.assert_raises('require "broken"', "invalid", "broken.lua:3:")

    def test_modules_that_require_each_other_are_refused_with_the_cycle(self):
        self.write_file("a.lua", 'require "b"')
        self.write_file("b.lua", 'require "a"')
        self.assert_raises('require "a"', "invalid", "a -> b -> a")

    def test_a_name_cannot_be_a_path_out_of_the_folder(self):
        for name in ("../secret", f"{self.folder}/secret", "a..b", "", "a.", "a\\0b", "x" * 256):
            with self.subTest(name=name):
                self.assert_raises(f'require "{name}"', "invalid", "not a module name")

    def test_a_module_that_is_not_a_regular_file_is_refused_without_blocking(self):
        os.mkfifo(self.folder / "pipe.lua")
        self.assert_raises('require "pipe"', "invalid", "not a regular file")

    def test_a_file_past_eight_mebibytes_is_refused(self):
        os.truncate(self.write_file("huge.lua", ""), 1 << 40)
        self.assert_raises('require "huge"', "too_large", "8 MiB")


class Groups(ValuesTest):
    def start_service(self, handler):
        self.write_file("version/init.lua", "return 'old'")
        self.write_file("child.lua", "(...):send(require 'version')")
        main = self.write_file("main.lua", self.script(
            f'require "version"; iso.register("service", iso.port({handler}))'))
        self.cli_output("spawn", main)
        main.unlink()
        (self.folder / "version/init.lua").unlink()
        self.write_file("version.lua", "return 'new'")
        return self.connect()

    def test_a_spawned_function_reads_neither_the_script_nor_its_modules_again(self):
        client = self.start_service("function() return iso.run(function() return require 'version' end) end")
        self.assertEqual(client.call("service", None), "old")

    def test_a_spawned_file_starts_a_group_that_reads_its_modules_anew(self):
        client = self.start_service(
            "function() local port = iso.port() iso.spawn_file('child.lua', port) return port:receive() end")
        self.assertEqual(client.call("service", None), "new")

    def test_isolates_that_first_need_a_module_at_once_all_get_it(self):
        self.start_daemon(workers=4)
        self.write_file("shared.lua", "return 2")
        self.assert_prints("""
            local port, sum = iso.port(), 0
            for _ = 1, 50 do iso.spawn(function() port:send(require "shared") end) end
            for _ = 1, 50 do sum = sum + port:receive() end
            port:close()
            print(sum)
        """, "100")


class PathsTest(ValuesTest):
    def setUp(self):
        super().setUp()
        for name in ("app/inside.lua", "app/sub/inside.lua", "outside.lua", "app-other/outside.lua"):
            self.write_file(name, f'print("{name}")')

    def outcome(self, call):
        """What the file printed, or the code of the refusal, for a script in app/."""
        self.write_file("app/main.lua", self.script(f"""
            local port = iso.port()
            local function spawn(path) iso.spawn_file(path, nil, {{ on_exit = port }}) port:receive() end
            local ok, problem = pcall(function() {call} end)
            if not ok then print(problem.code) end
            port:close()
        """))
        return self.cli_output("run", "app/main.lua").strip()


class Paths(PathsTest):
    def test_a_relative_path_starts_at_the_calling_scripts_folder(self):
        self.write_file("app/sub/relay.lua", self.script("""
            local port = iso.port()
            iso.spawn_file("inside.lua", nil, { on_exit = port })
            port:receive()
            port:close()
        """))
        self.assertEqual(self.outcome('spawn "sub/../inside.lua"'), "app/inside.lua")
        self.assertEqual(self.outcome('spawn "sub/relay.lua"'), "app/sub/inside.lua")

    def test_an_absolute_path_under_the_folder_is_allowed(self):
        self.assertEqual(self.outcome(f'spawn "{self.folder}/app/inside.lua"'), "app/inside.lua")

    def test_a_path_out_of_the_folder_is_denied(self):
        for path in ("../outside.lua", f"{self.folder}/outside.lua", "../app-other/outside.lua"):
            self.assertEqual(self.outcome(f'spawn "{path}"'), "denied", path)

    def test_a_link_may_lead_anywhere_under_the_folder_and_nowhere_else(self):
        (self.folder / "app/near.lua").symlink_to("sub/inside.lua")
        (self.folder / "app/far.lua").symlink_to("../outside.lua")
        self.assertEqual(self.outcome('require "near"'), "app/sub/inside.lua")
        self.assertEqual(self.outcome('require "far"'), "denied")
        self.assertEqual(self.outcome('spawn "far.lua"'), "denied")

    def test_a_folder_that_is_reached_through_a_link_works(self):
        (self.folder / "current").symlink_to("app")
        self.write_file("app/main.lua", 'require "inside"')
        self.assertEqual(self.cli_output("run", "current/main.lua"), "app/inside.lua\n")

    def test_a_path_that_names_no_script_is_refused(self):
        self.assertEqual(self.outcome('spawn "absent.lua"'), "not_found")
        self.assertEqual(self.outcome('spawn "sub"'), "invalid")
        self.assertEqual(self.outcome(r'spawn "inside.lua\0.txt"'), "invalid")


class ScriptPath(PathsTest):
    def setUp(self):
        super().setUp()
        for name in ("first/both.lua", "second/both.lua", "second/last/init.lua", "first/inside.lua"):
            self.write_file(name, f'print("{name}")')
        config = self.write_file("isoport.json", '{"script_path": ["absent", "first", "second"]}')
        self.launch_daemon(harness.ISOPORTD, "--config", config)

    def test_the_scripts_own_folder_comes_first_and_then_each_folder_in_order(self):
        self.assertEqual(self.outcome('require "inside" require "both" require "last"').split(),
                         ["app/inside.lua", "first/both.lua", "second/last/init.lua"])
        self.assertEqual(self.outcome('spawn "both.lua"'), "first/both.lua")

    def test_an_absolute_path_under_a_folder_of_the_script_path_is_allowed(self):
        self.assertEqual(self.outcome(f'spawn "{self.folder}/second/both.lua"'), "second/both.lua")

    def test_a_link_cannot_lead_out_of_the_script_path(self):
        (self.folder / "first/far.lua").symlink_to("../outside.lua")
        self.assertEqual(self.outcome('require "far"'), "denied")
        self.assertEqual(self.outcome('spawn "far.lua"'), "denied")
        self.assertEqual(self.outcome('spawn "../outside.lua"'), "denied")

    def test_a_script_whose_folder_the_daemon_cannot_see_still_has_the_script_path(self):
        client = self.connect()
        client.request("spawn", path=f"{self.folder}/hidden/main.lua", source='require "last"')
        self.daemon.wait_for_output("second/last/init.lua")

    def test_a_new_group_reads_a_module_of_the_script_path_anew(self):
        self.spawn_lua(self.script('require "both"; iso.port(print)'))
        self.write_file("first/both.lua", 'print("new")')
        self.assertEqual(self.outcome('require "both"'), "new")

    def test_a_missing_module_is_refused_with_every_folder(self):
        self.assert_raises('require "a"', "not_found", f"{self.folder}/first or {self.folder}/second")


class SavedFiles(ValuesTest):
    TEXT = ('-- a comment\nlocal text = [[a\nb]]\n'
            'print(#text, select(2, pcall(function() error("") end)):match(":%d+:"))')

    def assert_reads_like_a_clean_file(self, text):
        """As the script itself, as a module, and as a spawned file."""
        self.write_file("saved.lua", text)
        self.assertEqual(self.cli_output("run", "saved.lua"), "3\t:4:\n")
        self.assert_prints("""
            require "saved"
            local port = iso.port()
            iso.spawn_file("saved.lua", nil, { on_exit = port })
            port:receive()
            port:close()
        """, "3\t:4:", "3\t:4:")

    def test_a_byte_order_mark_is_skipped(self):
        self.assert_reads_like_a_clean_file("\ufeff" + self.TEXT)

    def test_crlf_is_a_line_end(self):
        self.assert_reads_like_a_clean_file(self.TEXT.replace("\n", "\r\n"))

    def test_a_first_line_that_starts_with_a_hash_is_skipped_and_counted(self):
        self.assert_reads_like_a_clean_file(self.TEXT.replace("-- a comment", "#!/bin/isoport run"))

    def test_all_three_go_together(self):
        self.assert_reads_like_a_clean_file(self.TEXT.replace("--", "\ufeff#!").replace("\n", "\r\n"))

    def test_a_file_with_no_code_is_an_empty_script(self):
        for text in ("", "\ufeff", "#!isoport"):
            self.assertEqual(self.cli_output("run", self.write_file("empty.lua", text)), "")

    def test_utf16_is_refused_by_name(self):
        self.write_file("wide.lua", "print(1)".encode("utf-16"))
        self.assert_raises('require "wide"', "invalid", "wide.lua is UTF-16")

    def test_a_binary_chunk_is_refused_by_name(self):
        client = self.serve("function() return iso.bytes(string.dump(function() end)) end")
        chunk = client.call("service", None)
        for text in (chunk, b"#!lua\n" + chunk):
            result = self.run_cli("run", self.write_file("compiled.lua", text))
            self.assertRegex(result.stderr, r"invalid: .*compiled\.lua is a binary chunk")
