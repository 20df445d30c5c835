"""No script stops the daemon, starves the others, or outlives a kill."""

import os
import unittest
from pathlib import Path

import pytest

import harness
from lua_case import LuaTest

pytestmark = pytest.mark.asan

RUNAWAYS = {
    "a bare loop": "while true do end",
    "a goto": "::again:: goto again",
    "tail calls": "local function f() return f() end f()",
    "a deep stack": "local function f(n) if n == 0 then spin() end f(n - 1) end f(150000)",
    "around pcall": "while true do pcall(spin) end",
    "around xpcall": "while true do xpcall(spin, spin) end",
    "a message handler": "while true do xpcall(error, spin) end",
    "a coroutine": "while true do coroutine.resume(coroutine.create(spin)) end",
    "nested coroutines": "while true do pcall(coroutine.wrap(function() coroutine.wrap(spin)() end)) end",
    "short coroutines": "while true do coroutine.wrap(os.time)() end",
    "a comparator": "while true do pcall(table.sort, { 1, 2, 3 }, spin) end",
    "pcall in a comparator": "table.sort({ 1, 2, 3 }, function() while true do xpcall(spin, spin) end end)",
    "a coroutine in a comparator":
        "table.sort({ 1, 2 }, function() while true do pcall(coroutine.wrap(spin)) end end)",
    "a gsub callback": "while true do pcall(string.gsub, 'x', '.', spin) end",
    "__tostring": "print(setmetatable({}, { __tostring = spin }))",
    "an error's __tostring": "error(setmetatable({}, { __tostring = spin }))",
    "__close": "local _ <close> = setmetatable({}, { __close = spin }); spin()",
    "__close under coroutine.close": """
        local co = coroutine.create(function()
          local _ <close> = setmetatable({}, { __close = spin })
          local _ <close> = setmetatable({}, { __close = spin })
          coroutine.yield()
        end)
        coroutine.resume(co) coroutine.close(co)""",
    "a load reader": "load(function() return ' ' end)",
    "microtasks": "local function again() iso.microtask(again) end again()",
    "a zone's handler": "iso.run_zoned(error, { on_error = spin })",
    "a backtracking pattern": "('a'):rep(40):find(('a*'):rep(20) .. 'b')",
}

HOGS = {
    "a table": "local t = {} while true do t[#t + 1] = {} end",
    "under pcall": "local t = {} while true do pcall(function() t[#t + 1] = ('x'):rep(999) .. #t end) end",
    "one huge string": "pcall(string.rep, 'x', 1 << 30)",
    "one huge string, uncaught": "string.rep('x', 1 << 30)",
    "one huge concatenation": "local s = ('x'):rep(400000) s = s .. s .. s .. s .. s .. s",
    "doubling": "local s = 'x' while true do xpcall(function() s = s .. s end, type) end",
    "a coroutine": "local t = {} coroutine.resume(coroutine.create(function() while t do t = { t } end end))",
    "a comparator": "local t = {} pcall(table.sort, { 1, 2 }, function() while t do t = { t } end end)",
    "a zone": "iso.run_zoned(function() local t = {} while t do t = { t } end end, { on_error = type })",
    "recursion": "local function f() return 1 + f() end pcall(f)",
    "timers": "while true do pcall(iso.timer, 1e6, type) end",
    "timers that multiply": "local function f() iso.timer(0, f) iso.timer(0, f) end f()",
    "microtasks": "while true do iso.microtask(type) end",
    "sleepers": "iso.periodic(0, function() iso.sleep(1e6) end)",
}


class Slicing(LuaTest):
    workers = 1

    def test_a_busy_isolate_is_sliced_and_none_of_its_other_events_runs_in_between(self):
        self.check("""
            iso.spawn(function()
              local interrupted = false
              iso.timer(0, function() interrupted = true end)
              iso.microtask(function() interrupted = true end)
              inbox:send("busy")
              repeat until iso.lookup("parent.ran")
              inbox:send(interrupted)
            end)
            inbox:receive()
            iso.register("parent.ran", inbox)
            print(inbox:receive()) --> false
        """)

    def test_slices_and_suspensions_are_invisible_in_a_scripts_own_coroutines(self):
        self.check("""
            -- With one worker, a name that another isolate gives on request shows that a slice has ended.
            iso.spawn(function()
              inbox:send(iso.port(function(name) iso.register(name, iso.port()) end))
            end)
            local namer = inbox:receive()
            local function give_way(name) namer:send(name) repeat until iso.lookup(name) end
            local function squares()
              for n = 1, 4 do
                give_way("n" .. n)
                iso.sleep(0)
                assert(coroutine.yield(n * n) == "go on")
              end
              return "end"
            end
            local outer = coroutine.wrap(function()
              local inner, all = coroutine.create(squares), {}
              repeat
                all[#all + 1] = select(2, assert(coroutine.resume(inner, "go on")))
              until coroutine.status(inner) == "dead"
              coroutine.yield(table.concat(all, " "))
            end)
            print(outer()) --> 1 4 9 16 end
        """)

    def test_to_its_own_code_an_event_is_the_main_thread(self):
        self.check("""
            print(coroutine.isyieldable(), select(2, coroutine.running()))  --> false true
            print(pcall(coroutine.yield))   --> false attempt to yield from outside a coroutine
            print(coroutine.wrap(function() return coroutine.isyieldable() end)()) --> true
        """)

    def test_other_events_cannot_touch_a_coroutine_that_waits_for_the_runtime(self):
        self.check("""
            local event = coroutine.running()
            local co = coroutine.create(function() iso.sleep(0) return "undisturbed" end)
            iso.microtask(function()
              for _, thread in ipairs { co, event } do
                print(coroutine.status(thread), (coroutine.resume(thread)), (pcall(coroutine.close, thread)))
              end
            end)
            print(coroutine.resume(co))
            --> normal false false
            --> normal false false
            --> true undisturbed
        """)

    def test_an_isolate_that_was_idle_runs_ahead_of_64_that_spin(self):
        # In turn, each call would wait for a slice of every spinner, so all would get ahead by 100 slices.
        client = self.connect()
        self.start_echo(client)
        port = client.open("spinning")
        for _ in range(64):
            self.spawn(client, """
                local last = 0
                while true do
                  if iso.now() > last + 20 then iso.send("spinning") end -- back from a wait
                  last = iso.now()
                end
            """, wait=False, linked=True)
        senders = set()
        while len(senders) < 64:
            senders.add(client.receive().sender[0])
        client.deliveries.clear()
        for number in range(100):
            self.assertEqual(client.call("echo", number), number)
        self.assertLess(sum(delivery.port == port for delivery in client.deliveries), 100 * 16)

    def test_with_every_worker_stuck_listings_name_the_culprits_and_others_still_run(self):
        client = self.connect()
        for name in ("first", "second"):
            self.spawn(client, "table.sort({ 1, 2 }, function() while true do end end)", name=name,
                       wait=False, linked=True)
        self.wait_until(lambda: sorted(self.status()["stuck"]) == ["first", "second"], "two stuck workers")
        self.assertEqual([row["state"] for row in self.rows("isolates")], ["running"] * 2)
        self.start_echo(client)
        self.assertEqual(client.call("echo", 1), 1)

    @unittest.skipIf(harness.SANITIZED, "sanitizers have an allocator of their own")
    def test_workers_beyond_the_processors_do_not_each_keep_a_heap(self):
        processor = min(os.sched_getaffinity(0))
        self.launch_daemon("taskset", "-c", processor, harness.ISOPORTD, "--workers", 6)
        client = self.connect()
        for _ in range(6):
            self.spawn(client, "while true do end", wait=False, linked=True)
        self.wait_until(lambda: all(row["cpu_ms"] for row in self.rows("isolates")), "all to have run")
        self.wait_until(lambda: self.status()["workers"] >= 6, "six workers")
        # glibc starts each heap but the first at a multiple of 64 MiB.
        maps = [line.split() for line in Path(f"/proc/{self.daemon.pid}/maps").read_text().splitlines()]
        starts = [int(words[0].split("-")[0], 16) for words in maps if words[1] == "rw-p" and len(words) == 5]
        self.assertLessEqual(sum(start % (64 << 20) == 0 for start in starts), 2)


class Runaways(LuaTest):
    workers = 2

    def test_every_runaway_dies_on_an_immediate_kill_and_gives_its_worker_back(self):
        client = self.connect()
        port = client.open("started")
        baseline = self.status()["memory"]
        for name, code in RUNAWAYS.items():
            with self.subTest(name):
                handle = self.spawn(client, 'local function spin() while true do end end iso.send("started");'
                                    + code, wait=False, on_exit=port, on_error=port)
                client.receive()
                client.request("ping", isolate=handle["control_port"], listener=port, response="pong")
                self.assertEqual(client.receive().message, "pong")
                self.kill(client, handle)
                self.assertIsNone(client.receive().message)
                self.wait_for_memory(baseline)
        self.assertEqual(self.status()["stuck"], [])

    def test_event_time_ends_every_runaway_with_an_error_whatever_pcall_does(self):
        self.start_daemon(event_time="20ms")
        client = self.connect()
        port = client.open()
        baseline = self.status()["memory"]
        for name, code in RUNAWAYS.items():
            with self.subTest(name):
                self.spawn(client, "local function spin() while true do end end;" + code, wait=False,
                           errors_are_fatal=False, on_exit=port, on_error=port)
                report, last = client.receive().message, client.receive().message
                self.assertEqual(report[0], "limit: an event ran past the limit event_time (20 ms)")
                self.assertIsNone(last)
                self.wait_for_memory(baseline)

    def test_event_time_gives_a_traceback_and_does_not_count_waiting(self):
        self.start_daemon(event_time="200ms")
        self.check("""
            local function culprit() while true do end end
            iso.spawn(function() pcall(coroutine.wrap(function() culprit() end)) end,
              nil, { on_error = inbox })
            iso.sleep(250)
            print(inbox:receive()[2]:match("main.lua:1: in function 'culprit'.*main.lua:2:") ~= nil) --> true
        """)

    def test_event_time_gives_a_traceback_in_a_chain_of_microtasks(self):
        self.start_daemon(event_time="10ms")
        client = self.connect()
        port = client.open()
        for _ in range(10):
            self.spawn(client, "local function again() iso.microtask(again) end again()", wait=False,
                       on_error=port)
            self.assertRegex(client.receive().message[1], r"\.lua:1: in ")


class Memory(LuaTest):
    def test_passing_the_memory_limit_ends_the_isolate_whatever_pcall_does(self):
        client = self.connect()
        port = client.open("survived")
        baseline = self.status()["memory"]
        for name, code in HOGS.items():
            with self.subTest(name):
                survive = "" if name in ("timers that multiply", "sleepers") else ' iso.send("survived")'
                self.spawn(client, code + survive, wait=False, memory=1 << 20, errors_are_fatal=False,
                           on_exit=port, on_error=port)
                report, last = client.receive().message, client.receive().message
                remark = " in a stack overflow" if name == "recursion" else ""
                self.assertEqual(report[0], "limit: the isolate passed its memory limit (isolate_memory, "
                                            f"1048576 bytes){remark}")
                self.assertIn("script.lua:1:" if survive else "stack traceback:", report[1])
                self.assertIsNone(last)
                self.wait_for_memory(baseline)

    def test_garbage_does_not_count_against_the_limit(self):
        self.start_daemon(isolate_memory="1MiB")
        self.check("""
            local live = ("x"):rep(600 << 10)
            for n = 1, 200 do local _ = ("y"):rep(100 << 10) .. n end
            print(#live) --> 614400
        """)

    def test_any_limit_however_small_gives_an_error_or_a_working_isolate(self):
        self.check("""
            local outcomes = {}
            local function work(parent)
              local port = iso.port(function() return coroutine.wrap(iso.sleep)(0) end)
              iso.run_zoned(function() iso.future(function() return port:call { "x" } end):await() end, {})
              iso.exit(parent, { "worked" })
            end
            local memory = 1
            while not outcomes.worked do
              iso.spawn(work, inbox, { memory = memory, on_error = inbox })
              outcomes[inbox:receive()[1]:match("^[^(]*%a")] = true
              memory = memory + memory // 100 + 97
            end
            outcomes.worked = nil
            for outcome in pairs(outcomes) do print(outcome) end
            --> limit: the isolate passed its memory limit
        """)

    def test_an_idle_isolate_collects_its_garbage(self):
        self.spawn(self.connect(), """
            local heap = {}
            for n = 1, 50000 do heap[n] = {} end
            iso.register("holder", iso.port(function() heap = nil end))
        """)
        self.assertGreater(self.rows("isolates")[0]["memory"], 2_000_000)
        self.observer.call("holder", None)
        self.wait_until(lambda: self.rows("isolates")[0]["memory"] < 20_000, "the garbage to go")

    def test_after_a_burst_memory_goes_back_to_the_system(self):
        client = self.connect()
        self.spawn(client, """
            local kept, heap = {}, nil
            iso.register("burst", iso.port(function(count)
              heap = {}
              for n = 1, count do heap[n] = ("x"):rep(500) .. n end
              kept[#kept + 1] = ("y"):rep(700) -- above the burst, so that the heap cannot simply shrink
            end))
        """)
        accounted, resident = self.status()["memory"], self.daemon.resident_bytes()
        client.call("burst", 80_000, timeout_ms=-1)
        self.assertGreater(self.status()["memory"], accounted + 40_000_000)
        client.call("burst", 0)
        self.wait_for_memory(accounted + 65536)
        if not harness.SANITIZED:
            self.wait_until(lambda: self.daemon.resident_bytes() < resident + 4_000_000, "resident memory")

    def test_3000_isolates_each_answer_a_call_and_leave_nothing_behind_when_stopped(self):
        self.call_and_stop_isolates(3000)

    @pytest.mark.scale
    @unittest.skipIf(harness.SANITIZED, "a sanitizer's daemon would pass its RSS cap")
    def test_100000_isolates_each_answer_a_call_and_leave_nothing_behind_when_stopped(self):
        self.call_and_stop_isolates(100_000)

    def call_and_stop_isolates(self, count):
        self.start_daemon(memory="4GiB")
        before = self.status()
        result = self.run_cli("run", self.script("""
            local count, handles, ports = ..., {}, {}
            local function serve(parent) parent:send(iso.port(function(n) return n + 1 end)) end
            for n = 1, count do handles[n] = iso.spawn(serve, inbox) end
            for n = 1, count do ports[n] = inbox:receive() end
            for n = 1, count do assert(ports[n]:call(n, math.huge) == n + 1) end
            for n = 1, count do handles[n]:add_exit_listener(inbox) handles[n]:stop() end
            for _ = 1, count do assert(inbox:receive() == nil) end
            print(#ports)
        """), count, deadline=170)
        self.assertEqual((result.returncode, result.lines), (0, [str(count)]), result)
        self.wait_for_memory(before["memory"])
        self.assertEqual([self.status()[key] for key in ("isolates", "ports", "dead_letters")], [0, 0, 0])


class Bombs(LuaTest):
    def test_a_stack_overflow_is_an_ordinary_error(self):
        self.check("""
            local function lua(a, b, c) return 1 + lua(a, b, c) end
            local function through_c() string.gsub("x", ".", through_c) end
            local function wrapped() coroutine.wrap(wrapped)() end
            local function closes()
              local co = coroutine.create(function()
                local _ <close> = setmetatable({}, { __close = closes })
                coroutine.yield()
              end)
              assert(coroutine.resume(co))
              assert(coroutine.close(co))
            end
            for _, overflow in ipairs { lua, through_c, wrapped, closes } do
              iso.spawn(overflow, nil, { on_error = inbox })
              local report = inbox:receive()
              assert(#report[2] < 8000)
              print(report[1]:match("^limit") or report[1]:match("stack overflow"))
            end
        """ + "--> stack overflow\n" * 4)

    def test_closing_a_long_chain_of_coroutines_does_not_overflow_the_c_stack(self):
        self.check("""
            local last = false
            for _ = 1, 10000 do
              local previous = last
              last = coroutine.create(function()
                local _ <close> = setmetatable({}, { __close = function()
                  if previous then local ok, e = coroutine.close(previous); if not ok then error(e, 0) end end
                end })
                coroutine.yield()
              end)
              coroutine.resume(last)
            end
            print(select(2, coroutine.close(last)):match("C stack overflow")) --> C stack overflow
        """)

    def test_a_spawn_bomb_hits_the_limit_and_ends_with_whoever_ran_it(self):
        self.start_daemon(isolates=300)
        client = self.connect()
        self.start_echo(client)
        bomb = self.start_cli("run", self.script("""
            local function bomb()
              iso.port()
              local ok, e = true, nil
              while ok do ok, e = pcall(iso.spawn, bomb) end
              print(e)
            end
            bomb()
        """))
        bomb.wait_for_output("limit: iso.spawn: the daemon is at the limit isolates (300)")
        self.assertEqual(client.call("echo", 1), 1)
        bomb.kill()
        self.wait_until(lambda: self.status()["isolates"] == 1, "the bomb to go")

    def test_large_responses_fill_a_mailbox_to_twice_its_size_at_most(self):
        self.start_daemon(mailbox_size="64KiB")
        self.check("""
            local me, large = iso.current(), ("x"):rep(50000)
            for _, priority in ipairs { "before_next_event", "immediate" } do
              me:ping(inbox, large, priority)
              me:ping(inbox, large, priority)
              print(select(2, pcall(me.ping, me, inbox, large, priority)).code,
                    select(2, pcall(me.add_exit_listener, me, inbox, large)).code)
              me:ping(inbox, "small", priority)
              print(#inbox:receive(), #inbox:receive(), inbox:receive())
              iso.sleep(0)
            end
            --> full full
            --> 50000 50000 small
            --> full full
            --> 50000 50000 small
        """)

    def test_a_print_flood_to_the_log_is_cut_and_says_so(self):
        client = self.connect()
        self.spawn(client, "for n = 1, 50000 do print(n) end", name="flood")
        self.assertIn("lines are dropped", self.daemon.log)
        self.assertIn("flood: 1\n", self.daemon.log)
        self.assertLess(self.daemon.log.count("\n"), 5000)

    def test_each_of_many_deaths_is_logged(self):
        self.check("""
            for n = 1, 100 do iso.spawn(error, "death " .. n, { on_exit = inbox }) end
            for _ = 1, 100 do inbox:receive() end
            print("done") --> done
        """, unreceived_errors=100)
        self.assertEqual(self.daemon.log.count("failed: death"), 100)

    def test_an_error_flood_to_the_log_is_cut_and_hides_no_death(self):
        self.spawn(self.connect(), """
            for _ = 1, 12000 do iso.microtask(function() error("again", 0) end) end
            iso.timer(0, function() iso.current():set_errors_fatal(true) error("at last", 0) end)
        """, errors_are_fatal=False)
        self.daemon.wait_for_output("failed: at last")
        self.assertIn("like it, not logged", self.daemon.log)
        self.assertLess(self.daemon.log.count("\n"), 6000)

    def test_a_print_flood_to_a_console_waits_for_its_reader_and_loses_nothing(self):
        self.start_daemon(mailbox_size="16KiB")
        client = self.connect()
        console = client.open()
        client.request("throttle", on=True)
        self.spawn(client, "for n = 1, 3000 do print(n) end", console=console, wait=False)
        self.wait_until(lambda: self.rows("isolates", state="waiting"), "the script to wait")
        client.request("throttle", on=False)
        self.assertEqual([int(client.receive().message["print"]) for _ in range(3000)], list(range(1, 3001)))
