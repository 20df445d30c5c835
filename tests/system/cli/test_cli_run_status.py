"""The exit status of `isoport run`, and what it says about a script that did not finish well."""

from cli_case import CommandTest

UNRECEIVED = ("isoport: failed: {} of main.lua died of an error that no listener or caller received; if that "
              "is expected, spawn with the option on_error")
SUSPENDED = ("isoport: failed: main.lua {} while its entry was still suspended, so it did not run to its "
             "end; what it waited for never came")


class Status(CommandTest):
    def start(self, source):
        self.write_lua('local iso = require "isoport"; local inbox = iso.port(nil, {keep_alive = false})\n'
                       + source, "main.lua")
        return self.start_cli("run", "main.lua")

    def assert_ends(self, command, status, stdout, last_error=None):
        self.assertEqual((command.wait(), command.stdout), (status, stdout), command)
        if last_error:
            self.assertEqual(command.stderr.splitlines()[-1], last_error)

    def test_a_script_that_is_killed_fails(self):
        command = self.start('iso.port(); print("ready")')
        command.wait_for_output("ready")
        self.cli_output("kill", "main.lua")
        self.assert_ends(command, 1, "ready\n", "isoport: failed: main.lua was killed")

    def test_the_error_of_a_post_is_shown_but_not_that_of_a_call(self):
        command = self.start("""
            local port = iso.port(function(text) error(text, 0) end)
            iso.register("svc", port)
            port:send("by post")
            pcall(port.call, port, "by call")
            port:close()
        """)
        self.assertEqual((command.wait(), command.stderr.splitlines()), (0, [
            "isoport: failed: by post (in isolate main.lua)", "stack traceback:",
            f"\t{self.folder}/main.lua:3: in the function at line 3"]))

    def test_a_kill_that_has_a_cause_shows_it(self):
        command = self.start('iso.port(); print("ready")')
        command.wait_for_output("ready")
        self.cli_output("kill", "main.lua", "--descendants")
        self.assert_ends(command, 1, "ready\n")
        self.assertRegex(command.stderr, r"\Aisoport: failed: main.lua was killed: .*its tree\n\Z")

    def test_an_entry_that_nothing_can_resume_fails(self):
        for wait in ("inbox:receive()", "iso.completer().future:await()",
                     "iso.timer(1, function() collectgarbage() end); iso.completer().future:await()",
                     "coroutine.wrap(function() inbox:receive() end)()"):
            with self.subTest(wait):
                self.assert_ends(self.start(f'print("before"); {wait}; print("after")'), 1, "before\n",
                                 SUSPENDED.format("exited"))

    def test_an_exit_from_another_event_or_a_stop_leaves_the_entry_unfinished(self):
        self.assert_ends(self.start("iso.timer(1, function() iso.exit() end); iso.sleep(1e6)"), 1, "",
                         SUSPENDED.format("exited"))
        command = self.start('print("ready"); iso.port():receive()')
        command.wait_for_output("ready")
        self.cli_output("stop", "main.lua")
        self.assert_ends(command, 1, "ready\n", SUSPENDED.format("was stopped"))

    def test_an_entry_that_returns_or_exits_succeeds_whatever_else_is_suspended(self):
        for source in ("iso.sleep(1)", "iso.sleep(1); iso.exit()", "coroutine.wrap(iso.exit)()",
                       "iso.timer(1, function() iso.exit() end); iso.port()",
                       "iso.timer(1, function() inbox:receive() end)"):
            with self.subTest(source):
                command = self.start(source)
                self.assert_ends(command, 0, "")
                self.assertEqual(command.stderr, "")

    def test_a_descendants_error_that_nobody_receives_fails_the_run_at_its_end(self):
        command = self.start("""
            local exits = iso.port()
            iso.spawn(function() error("child's own") end, nil, {on_exit = exits})
            exits:receive()
            exits:close()
            print("went on")
        """)
        self.assert_ends(command, 1, "went on\n", UNRECEIVED.format("1 descendant"))
        self.assertIn("child's own", command.stderr)

    def test_grandchildren_passed_limits_and_a_listener_that_died_too_all_count(self):
        command = self.start("""
            local exits = iso.port()
            iso.spawn(function() iso.spawn(error, "grandchild", {on_exit = exits}) end)
            iso.spawn(function() return ("x"):rep(4 << 20) end, nil, {on_exit = exits, memory = "1MiB"})
            iso.spawn(function() iso.current():add_error_listener(iso.port()); error("own listener") end,
                      nil, {on_exit = exits})
            for _ = 1, 3 do exits:receive() end
            exits:close()
        """)
        self.assert_ends(command, 1, "", UNRECEIVED.format("3 descendants"))

    def test_a_descendant_whose_error_is_received_or_that_does_not_die_of_one_is_no_failure(self):
        self.write_lua("local = 1", "typo.lua")
        for source in ('iso.spawn(error, "told", {on_error = news}); news:receive()',
                       'pcall(iso.run, error, "raised")',
                       'pcall(iso.run, function() iso.timer(0, error); iso.sleep(1e6) end)',
                       'pcall(iso.spawn_file, "typo.lua")',
                       'iso.spawn(error, "lives", {errors_are_fatal = false, on_exit = news}) news:receive()',
                       'iso.spawn(iso.sleep, 1e6, {on_exit = news}):kill("immediate"); news:receive()'):
            with self.subTest(source):
                self.assert_ends(self.start(f"local news = iso.port(); {source}; news:close()"), 0, "")
