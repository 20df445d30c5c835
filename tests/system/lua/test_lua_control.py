"""Spawning and controlling isolates from Lua."""

import pytest

from lua_case import LuaTest

pytestmark = pytest.mark.tsan

# `serve` starts an isolate that passes each message on to `inbox`, and gives its handle and port.
# `take` gives the next messages of `inbox` as text.
HELPERS = """
            local function serve(options, set_up)
              local handle = iso.spawn(function()
                local port = iso.port(function(m)
                  if m == "raise" then error("boom", 0) end
                  inbox:send(m)
                  if m == "spin" then while true do end end
                end)
                if set_up then set_up() end
                inbox:send(port)
              end, nil, options)
              return handle, inbox:receive()
            end
            local function take(count)
              local taken = {}
              for n = 1, count do
                local m = inbox:receive()
                taken[n] = type(m) == "table" and "error " .. m[1] or tostring(m)
              end
              return table.concat(taken, ", ")
            end
            local function is_quiet() return not pcall(inbox.receive, inbox, 15) end
"""


class ControlTest(LuaTest):
    def check(self, source, **expected):
        return super().check(HELPERS + source, **expected)


class Spawning(LuaTest):
    def test_a_function_gets_its_message_a_copy_of_its_upvalues_and_fresh_globals(self):
        self.check("""
            local list = { 1 }
            shared = "parent"
            iso.spawn(function(m) list[1] = list[1] + m; inbox:send { list[1], tostring(shared) } end, 5)
            local answer = inbox:receive()
            print(answer[1], answer[2], list[1]) --> 6 nil 1
        """)

    def test_a_function_stays_in_its_group_and_a_file_starts_a_new_one(self):
        self.write_lua('require "isoport".port()', "child.lua")
        self.spawn(self.connect(), """
            iso.port()
            iso.spawn(function() iso.port() end)
            iso.spawn(function() iso.port() end, nil, { name = "named" })
            iso.spawn_file("child.lua")
        """)
        groups = {row["name"]: row["group"] for row in self.rows("isolates")}
        self.assertCountEqual(groups, ["script.lua", "script.lua:2", "named", "child.lua"])
        self.assertEqual({groups["script.lua:2"], groups["named"]}, {groups["script.lua"]})
        self.assertNotEqual(groups["child.lua"], groups["script.lua"])

    def test_a_files_path_starts_at_the_calling_scripts_folder(self):
        self.write_lua('require "isoport".spawn_file("leaf.lua", ...)', "sub/branch.lua")
        self.write_lua('(...):send("leaf")', "sub/leaf.lua")
        self.write_lua("\n\nx = = 1", "broken.lua")
        self.check("""
            iso.spawn_file("sub/branch.lua", inbox)
            print(inbox:receive())                                      --> leaf
            print(select(2, pcall(iso.spawn_file, "leaf.lua")).code)    --> not_found
            local _, e = pcall(iso.spawn_file, "broken.lua")
            print(e.code, e.message:match("broken.lua:%d"))             --> invalid broken.lua:2
        """)

    def test_options_are_in_force_before_the_entry_runs(self):
        self.check("""
            iso.spawn(function() iso.timer(0, function() inbox:send("went on") end) error("first", 0) end,
              nil, { errors_are_fatal = false, on_error = inbox, on_exit = inbox })
            print(inbox:receive()[1], inbox:receive(), inbox:receive()) --> first went on nil
        """)

    def test_only_a_linked_child_ends_with_its_parent(self):
        self.check("""
            iso.spawn(function()
              local function serve(name) iso.register(name, iso.port(type)) end
              iso.spawn(serve, "linked", { linked = true, on_exit = inbox })
              iso.spawn(serve, "free")
              iso.lookup("linked", true) iso.lookup("free", true)
            end)
            inbox:receive()
            print(iso.lookup("linked"), iso.call("free", 1)) --> nil number
        """)

    def test_a_child_gets_no_higher_memory_limit_than_its_parent(self):
        self.check("""
            iso.spawn(function()
              iso.spawn(function() local _ = ("x"):rep(3e6) end, nil, { memory = "32MiB", on_error = inbox })
            end, nil, { memory = 1 << 20 })
            print(inbox:receive()[1])
            --> limit: the isolate passed its memory limit (isolate_memory, 1048576 bytes)
        """)

    def test_run_passes_arguments_and_returns_results(self):
        self.check("""
            print(iso.run(function(...) return select("#", ...), ... end, 1, nil, 3, nil)) --> 4 1 nil 3 nil
            print(select("#", iso.run(function() end)))                                  --> 0
            print(iso.run(function() return iso.delayed(1, function() return 7 end) end)) --> 7
        """)

    def test_run_says_which_argument_or_result_cannot_be_sent(self):
        self.check("""
            try(iso.run, type, 1, print)
            --> invalid: iso.run: the argument list has a function at [2], which cannot be sent
            try(iso.run, function() return print end)
            --> invalid: iso.run: the result is a function, which cannot be sent
        """)

    def test_run_raises_what_its_function_raised(self):
        self.check("""
            local function raised(fn) return select(2, pcall(iso.run, fn)) end
            print(raised(function() error("\\xff", 0) end) == "\\xff")        --> true
            print(raised(function() error { item = 7 } end).item)           --> 7
            print(raised(function() error(42) end))                         --> 42
            print(raised(function() error() end))                           --> nil
            print(tostring(raised(function() iso.call("nobody") end)):match("^%S+")) --> not_found:
            print(raised(function() return print end).code)                 --> invalid
        """)

    def test_run_raises_closed_if_the_isolate_ends_without_a_result(self):
        self.check("""
            for _, fn in ipairs {
              function() iso.exit() end,
              function() iso.current():kill("immediate") end,
              function() iso.completer().future:await() end,
              function() iso.timer(0, error) iso.sleep(math.huge) end,
            } do
              print(select(2, pcall(iso.run, fn)).code)
            end
            --> closed
            --> closed
            --> closed
            --> closed
        """)

    def test_runs_child_ends_whatever_it_left_open(self):
        self.check("""
            local port = iso.run(function() iso.periodic(1, type) return iso.port() end)
            print(port:send()) --> false closed
        """)

    def test_nothing_catches_an_exit_or_an_immediate_kill_of_oneself(self):
        self.check("""
            local function ran() print("ran") end
            for _, leave in ipairs { iso.exit, function() iso.current():kill("immediate") end } do
              for _, around in ipairs {
                function() pcall(leave) end,
                function() xpcall(leave, ran) end,
                function() local _ <close> = setmetatable({}, { __close = ran }); leave() end,
                function() coroutine.resume(coroutine.create(leave)) end,
                function() pcall(table.sort, { 1, 2 }, function() xpcall(leave, ran) ran() end) end,
                function() iso.run_zoned(leave, { on_error = ran }) end,
                function() iso.future(leave):catch(ran):finally(ran):await() end,
                function() iso.on_stop(ran) iso.microtask(ran) iso.timer(0, ran) leave() end,
              } do
                iso.spawn(function() around() ran() end, nil, { on_exit = inbox, on_error = inbox })
                assert(inbox:receive() == nil)
              end
            end
            print("only exits") --> only exits
        """)
        self.assertEqual(self.daemon.log, "")

    def test_a_script_that_exits_has_succeeded(self):
        self.check("""
            print("before") --> before
            iso.exit()
        """)


class Pausing(ControlTest):
    def test_an_isolate_is_paused_while_it_holds_any_token(self):
        self.check("""
            local child, port = serve()
            local first, second = child:pause(), iso.capability()
            print(child:pause(second) == second, child:pause(second) == second) --> true true
            port:send(1) port:send(2)
            child:resume(second) child:resume(iso.capability())
            print(is_quiet())                   --> true
            child:resume(first)
            print(take(2))                      --> 1, 2
        """)

    def test_a_paused_start_holds_the_pause_capability(self):
        self.check("""
            local child = iso.spawn(function() inbox:send("entry") end, nil, { paused = true })
            print(is_quiet())                   --> true
            child:resume(child.pause_capability)
            print(take(1))                      --> entry
        """)

    def test_a_pause_lets_the_running_event_and_its_microtasks_finish_and_holds_timers(self):
        self.check("""
            local child = iso.spawn(function()
              local token = iso.current():pause()
              iso.timer(0, function() inbox:send("timer") end)
              iso.microtask(function() inbox:send(token) end)
            end)
            local token = inbox:receive()
            print(is_quiet())                   --> true
            child:resume(token)
            print(take(1))                      --> timer
        """)

    def test_a_paused_isolate_with_nothing_left_to_do_exits_only_when_resumed(self):
        self.check("""
            local child = iso.spawn(function() inbox:send(iso.current():pause()) end,
              nil, { on_exit = inbox })
            local token = inbox:receive()
            print(is_quiet())                   --> true
            child:resume(token)
            print(take(1))                      --> nil
        """)

    def test_a_wrong_or_missing_capability_is_ignored(self):
        self.check("""
            local child, port = serve { errors_are_fatal = false, on_error = inbox }
            local swapped = { pause_capability = child.terminate_capability,
              terminate_capability = child.pause_capability }
            for _, capabilities in ipairs { {}, swapped } do
              local h = iso.isolate(child.control_port, capabilities)
              h:pause() h:kill() h:kill("immediate") h:stop() h:set_errors_fatal(true)
              h:ping(inbox, "pong")
              port:send("raise") port:send("alive")
              print(take(3))
            end
            --> pong, error boom, alive
            --> pong, error boom, alive
            local token = child:pause()
            iso.isolate(child.control_port):resume(token)
            port:send("held")
            print(is_quiet()) --> true
        """)

    def test_a_handles_fields_can_be_sent_and_made_into_a_handle_again(self):
        self.check("""
            iso.spawn(function()
              local me = iso.current()
              inbox:send { me.control_port, me.pause_capability, me.terminate_capability }
              iso.port()
            end, nil, { on_exit = inbox })
            local fields = inbox:receive()
            iso.isolate(fields[1], { pause_capability = fields[2], terminate_capability = fields[3] }):kill()
            print(take(1), iso.capability() == iso.capability())            --> nil false
            print(iso.current().control_port == iso.current().control_port) --> true
        """)


class Priorities(ControlTest):
    def test_a_waiting_request_waits_for_a_resume_and_then_goes_ahead_of_the_backlog(self):
        self.check("""
            local child, port = serve()
            local token = child:pause()
            port:send("backlog")
            child:ping(inbox, "waited 1", "before_next_event")
            child:ping(inbox, "waited 2", "before_next_event")
            child:ping(inbox, "at once 1")
            child:ping(inbox, "at once 2", "immediate")
            print(take(2), is_quiet())      --> at once 1, at once 2 true
            child:resume(token)
            print(take(3))                  --> waited 1, waited 2, backlog
        """)

    def test_a_default_kill_drops_the_backlog_and_the_requests_behind_it(self):
        self.check("""
            local child, port = serve { on_exit = inbox }
            local token = child:pause()
            port:send("backlog")
            child:ping(inbox, "before", "before_next_event")
            child:kill()
            child:ping(inbox, "after", "before_next_event")
            print(is_quiet())               --> true
            child:resume(token)
            print(take(2), is_quiet())      --> before, nil true
        """)

    def test_an_immediate_kill_works_while_paused_and_drops_what_waits(self):
        self.check("""
            local child = serve { on_exit = inbox, on_error = inbox }
            child:pause()
            child:ping(inbox, "dropped", "before_next_event")
            child:kill("immediate")
            child:ping(inbox, "too late")
            print(take(1), is_quiet())      --> nil true
        """)

    def test_immediate_requests_are_handled_in_an_endless_loop(self):
        self.check("""
            local child, port = serve()
            port:send("spin")
            take(1)
            child:kill()
            child:ping(inbox, "never", "before_next_event")
            child:add_exit_listener(inbox, "exit")
            child:ping(inbox)
            print(take(1), is_quiet())      --> nil true
            child:kill("immediate")
            print(take(1))                  --> exit
        """)

    def test_a_default_kill_of_oneself_lets_the_event_and_its_microtasks_finish(self):
        self.check("""
            iso.spawn(function()
              iso.timer(0, function() inbox:send("timer") end)
              iso.microtask(function() inbox:send("microtask") end)
              iso.current():kill()
              inbox:send("event")
            end, nil, { on_exit = inbox })
            print(take(3))                  --> event, microtask, nil
        """)


class Listeners(ControlTest):
    def test_each_port_hears_of_an_exit_once_with_its_last_response(self):
        self.check("""
            local child = serve { on_exit = inbox }
            local other, removed = iso.port(), iso.port()
            child:add_exit_listener(inbox, "last")
            child:add_exit_listener(other)
            child:add_exit_listener(removed) child:remove_exit_listener(removed)
            child:kill()
            print(take(1), other:receive(), is_quiet())     --> last nil true
            print((pcall(removed.receive, removed, 0)))     --> false
            other:close() removed:close()
        """)

    def test_an_exit_listener_added_after_death_fires_at_once(self):
        self.check("""
            local child = iso.spawn(function() end, nil, { on_exit = inbox })
            take(1)
            child:add_exit_listener(inbox, "late")
            print(inbox:receive(0))         --> late
        """)

    def test_an_error_listener_hears_each_error_once_until_it_is_removed(self):
        self.check("""
            local child, port = serve { errors_are_fatal = false }
            child:add_error_listener(inbox) child:add_error_listener(inbox)
            port:send("raise") port:send("a")
            print(take(2))                  --> error boom, a
            child:remove_error_listener(inbox)
            port:send("raise") port:send("b")
            print(take(1))                  --> b
        """)

    def test_set_errors_fatal_works_both_ways(self):
        self.check("""
            local child, port = serve { on_exit = inbox }
            child:set_errors_fatal(false)
            port:send("raise") port:send("alive")
            print(take(1))                  --> alive
            child:set_errors_fatal(true)
            port:send("raise") port:send("dead")
            print(take(1))                  --> nil
        """, unreceived_errors=1)

    def test_an_error_that_is_not_fatal_abandons_that_callback_alone_and_is_logged(self):
        self.check("""
            iso.spawn(function()
              iso.microtask(function() error("in a microtask", 0) end)
              iso.microtask(function() inbox:send("next microtask") end)
              iso.periodic(1, function(t)
                if t.tick > 0 and not second then second = true; error("in a timer", 0) end
                t:cancel()
                error(setmetatable({}, { __tostring = function() return "an object" end }))
              end)
              error("in the entry", 0)
            end, nil, { errors_are_fatal = false, on_error = inbox, on_exit = inbox })
            print(take(3)) --> error in the entry, error in a microtask, next microtask
            print(take(3)) --> error in a timer, error an object, nil
        """)
        for text in ("in the entry", "in a microtask", "in a timer", "an object"):
            self.assertIn(text, self.daemon.log)

    def test_a_death_is_told_as_sends_then_the_last_word_then_closes_then_exit_listeners(self):
        self.check("""
            local endings = { function() error("boom", 0) end, function() iso.exit(inbox, "last") end }
            for _, ending in ipairs(endings) do
              iso.spawn(function()
                local port = iso.port(function() inbox:send("sent") ending() end, {errors_are_fatal = true})
                iso.register("dying", port)
              end, nil, { on_error = inbox, on_exit = inbox })
              local watcher = iso.port(function(m) print(m.reason, iso.lookup("dying")) end)
              iso.watch(iso.lookup("dying", true), watcher)
              iso.send("dying")
              for _ = 1, 3 do print(take(1)) end
              watcher:close()
            end
            --> sent
            --> error boom
            --> failed nil
            --> nil
            --> sent
            --> last
            --> exited nil
            --> nil
        """)


class Stopping(ControlTest):
    def test_a_send_that_waits_for_room_does_not_arrive_after_its_senders_death(self):
        self.start_daemon(mailbox_size="64KiB")
        script = self.start_cli("run", self.script("""
            local sender = iso.spawn(function()
              for n = 1, 3 do inbox:send({ n, ("x"):rep(30000) }, { timeout = math.huge }) end
            end, nil, { name = "sender", on_exit = inbox })
            local gone = iso.port()
            sender:add_exit_listener(gone)
            gone:receive() gone:close()
            print(inbox:receive()[1], inbox:receive()[1], inbox:receive())
            inbox:send("last")
            print(inbox:receive())
        """))
        self.wait_for_state("waiting", "sender")
        self.cli_output("kill", "sender")
        self.assertEqual((script.wait(), script.lines), (0, ["1\t2\tnil", "last"]))

    def test_stop_refuses_new_messages_finishes_the_backlog_runs_the_hook_and_exits(self):
        self.check("""
            local child, port = serve({ on_exit = inbox }, function()
              iso.periodic(1e6, type)
              iso.on_stop(function() iso.sleep(1) inbox:send("hook") end)
            end)
            local token = child:pause()
            port:send(1) port:send(2)
            child:stop()
            print(port:send(3))             --> false closed
            child:resume(token)
            print(take(4))                  --> 1, 2, hook, nil
        """)

    def test_stop_finishes_the_calls_in_progress(self):
        self.check("""
            iso.spawn(function()
              iso.on_stop(function() inbox:send("hook") end)
              inbox:send(iso.port(function()
                iso.current():stop()
                iso.sleep(5)
                inbox:send("handler")
                return "reply"
              end))
            end, nil, { on_exit = inbox })
            print(inbox:receive():call(), take(3)) --> reply handler, hook, nil
        """)

    def test_stop_finishes_a_backlog_that_is_taken_with_receive(self):
        self.check("""
            iso.spawn(function()
              local port = iso.port()
              iso.on_stop(function() inbox:send("hook") end)
              port:send(1) port:send(2)
              iso.current():stop()
              while true do
                local m = port:receive()
                iso.sleep(2)
                inbox:send(m)
              end
            end, nil, { on_exit = inbox })
            print(take(4))                  --> 1, 2, hook, nil
        """)

    def test_timers_that_are_always_due_do_not_hold_up_a_stop(self):
        self.check("""
            local child, port = serve({ on_exit = inbox }, function()
              iso.periodic(0, type)
              iso.microtask(function() while true do iso.sleep(0) end end)
              iso.on_stop(function() inbox:send("hook") end)
            end)
            port:send("backlog")
            child:stop()
            print(take(3))                  --> backlog, hook, nil
        """)

    def test_a_notice_that_comes_during_a_stop_is_handled_before_the_hook(self):
        self.check("""
            local self, port = iso.current(), iso.port(print)
            iso.timer(3600000, print)
            iso.on_stop(function() print("hook") end)
            iso.timer(0, function() self:ping(port, "notice") end)
            self:stop()
            --> notice
            --> hook
        """)

    def test_a_stop_hook_can_wait_for_its_childrens_exits_and_no_longer(self):
        self.check("""
            local function child() iso.port() iso.on_stop(function() iso.sleep(20) end) end
            for _, listener in ipairs { "on_exit", "on_error" } do
              iso.spawn(function()
                local news = iso.port()
                local handle = iso.spawn(child, nil, { [listener] = news })
                iso.on_stop(function() handle:stop() news:receive() inbox:send("child gone") end)
              end, nil, { on_exit = inbox }):stop()
              repeat local message = inbox:receive() print(listener, message) until not message
            end
            --> on_exit child gone
            --> on_exit nil
            --> on_error nil
        """)

    def test_a_hook_that_raises_is_reported_and_the_isolate_still_ends(self):
        self.check("""
            for _, fatal in ipairs { true, false } do
              serve({ on_exit = inbox, on_error = inbox, errors_are_fatal = fatal }, function()
                iso.on_stop(function() error("in the hook", 0) end)
              end):stop()
              print(take(2))
            end
            --> error in the hook, nil
            --> error in the hook, nil
        """)
