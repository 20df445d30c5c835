"""Timers, microtasks, futures and zones."""

import time

from lua_case import LuaTest


class Timers(LuaTest):
    def test_a_zero_timer_queues_like_a_message(self):
        self.check("""
            local port = iso.port(print, { keep_alive = false })
            port:send("a")                                  --> a
            iso.timer(0, function() print("b") end)         --> b
            port:send("c")                                  --> c
            iso.timer(-5, function() print("d") end)        --> d
            port:send("e")                                  --> e
        """)

    def test_a_zero_timer_does_not_overtake_one_that_was_due_before_it(self):
        self.check("""
            for _ = 1, 20 do
              iso.timer(0.01, function() inbox:send("due") end)
              local began = iso.now()
              repeat until iso.now() > began + 0.01
              iso.timer(0, function() inbox:send("zero") end)
              assert(inbox:receive() == "due" and inbox:receive() == "zero")
            end
            print("in order") --> in order
        """)

    def test_timers_fire_by_deadline_then_by_creation_and_never_early(self):
        self.check("""
            local timers, fired = {}, {}
            for n = 1, 200 do
              local ms = n * 7 % 5 * 4 + 0.5
              local timer = { n = n, ms = ms, earliest = iso.now() + ms }
              iso.timer(ms, function()
                assert(iso.now() >= timer.earliest)
                fired[#fired + 1] = timer
              end)
              timer.latest = iso.now() + ms
            end
            iso.sleep(17)
            for n = 2, #fired do
              local a, b = fired[n - 1], fired[n]
              assert(a.earliest <= b.latest and (a.ms ~= b.ms or a.n < b.n))
            end
            print(#fired) --> 200
        """)

    def test_microtasks_run_after_each_timer(self):
        self.check("""
            for n = 1, 2 do
              iso.timer(1, function() iso.microtask(function() print("microtask", n) end) print(n) end)
            end
            --> 1
            --> microtask 1
            --> 2
            --> microtask 2
        """)

    def test_a_cancelled_timer_never_runs_even_if_it_was_due(self):
        self.check("""
            local zero, due, periodic
            iso.timer(0, function() zero:cancel() due:cancel() periodic:cancel() zero:cancel() end)
            zero, due, periodic = iso.timer(0, error), iso.timer(1, error), iso.periodic(1, error)
            local began = iso.now()
            repeat until iso.now() > began + 5
            iso.sleep(2)
            print(zero.active, due.tick, periodic.active) --> false 0 false
        """)

    def test_a_callback_gets_its_timer_with_tick_and_active(self):
        self.check("""
            local once
            once = iso.timer(0, function(t) print(t == once, t.tick, t.active) end)
            iso.periodic(0, function(t)
              if t.tick == 2 then t:cancel() end
              print(t.tick, t.active)
            end)
            print(once.tick, once.active)
            --> 0 true
            --> true 1 false
            --> 1 true
            --> 2 false
        """)

    def test_a_timer_without_a_period_comes_again_behind_what_its_callback_queued(self):
        self.check("""
            iso.periodic(0, function(t)
              print("tick")                                                         --> tick
              if t.tick == 2 then return t:cancel() end
              iso.timer(0, function() print("queued") end)                          --> queued
            end)                                                                    --> tick
        """)

    def test_missed_periods_give_one_callback_and_tick_counts_them(self):
        self.check("""
            local earliest, latest, calls, last_tick, last_end = iso.now(), nil, 0, 0, 0
            iso.periodic(4, function(t)
              calls = calls + 1
              -- The rate is kept: a tick is the number of whole periods since the start.
              assert(t.tick > last_tick and t.tick <= (iso.now() - earliest) / 4)
              assert(t.tick >= (last_end - latest) // 4)
              local began = iso.now()
              repeat until iso.now() > began + 10
              last_tick, last_end = t.tick, iso.now()
              if calls == 4 then t:cancel() print(t.tick >= 8) end
            end)
            latest = iso.now()
            --> true
        """)

    def test_the_clocks_give_milliseconds_with_fractions(self):
        before = time.time() * 1000, time.monotonic() * 1000
        wall, monotonic = self.lua_lines("""
            local iso = require "isoport"
            assert(math.type(iso.now()) == "float")
            print(("%.3f\\n%.3f"):format(iso.time(), iso.now()))
        """)
        self.assertTrue(before[0] <= float(wall) <= time.time() * 1000)
        self.assertTrue(before[1] <= float(monotonic) <= time.monotonic() * 1000)

    def test_microtasks_run_in_order_when_the_event_ends_or_suspends(self):
        self.check("""
            iso.timer(0, function() print("timer") end)
            iso.microtask(function()
              iso.microtask(function() print(3) end) print(1) iso.sleep(0) print(5)
            end)
            iso.microtask(function() print(2) end)
            iso.sleep(0)
            print(4)
            --> 1
            --> 2
            --> 3
            --> timer
            --> 4
            --> 5
        """)


class Futures(LuaTest):
    def test_future_is_a_zero_timer_and_delayed_needs_no_function(self):
        self.check("""
            iso.timer(0, function() print("timer 1") end)
            local future = iso.future(function() print("future") return 1 end)
            iso.timer(0, function() print("timer 2") end)
            iso.microtask(function() print("microtask") end)
            print(future:await(), iso.delayed(1):await())
            --> microtask
            --> timer 1
            --> future
            --> timer 2
            --> 1 nil
        """)

    def test_listeners_run_depth_first_and_ahead_of_microtasks(self):
        self.check("""
            local function say(text) return function() print(text) end end
            local future = iso.future(function() iso.microtask(say("microtask")) end)
            future:next(say("a")):next(say("a2"))
            future:next(say("b"))
            --> a
            --> a2
            --> b
            --> microtask
        """)

    def test_a_completed_future_still_answers_in_a_microtask(self):
        self.check("""
            local done = iso.future(function() return "value" end)
            done:await()
            iso.microtask(function() print("earlier") end)
            done:next(print)
            print("now")
            print("awaited", done:await())
            --> now
            --> earlier
            --> value
            --> awaited value
        """)

    def test_a_returned_future_is_waited_for_and_a_completed_one_costs_no_turn(self):
        self.check("""
            local done = iso.future(function() return "done" end)
            iso.future(function() iso.microtask(function() print("microtask") end) end)
              :next(function() return done end):next(print)
              :next(function() return iso.delayed(1, function() return "later" end) end):next(print)
            --> done
            --> microtask
            --> later
        """)

    def test_a_loop_of_futures_runs_in_constant_memory(self):
        self.start_daemon(isolate_memory="512KiB")
        self.check("""
            local function loop(n)
              return n == 20000 and n or iso.future(function() return loop(n + 1) end)
            end
            print(loop(0):await()) --> 20000
        """)

    def test_a_long_chain_needs_no_deep_stack(self):
        self.check("""
            local future = iso.future(function() return 0 end)
            for _ = 1, 5000 do future = future:next(function(n) return n + 1 end) end
            print(future:await()) --> 5000
        """)

    def test_an_error_skips_to_the_next_catch_or_is_raised_by_await(self):
        self.check("""
            local problem = {}
            local failed = iso.future(function() error(problem) end)
            print(failed:next(error):catch(function(e) return e == problem end):catch(error):await()) --> true
            print(select(2, pcall(failed.await, failed)) == problem)                                --> true
        """)

    def test_finally_passes_the_result_on_unless_it_fails_itself(self):
        self.check("""
            local function show(future) print(pcall(future.await, future)) end
            local function value() return iso.future(function() return "value" end) end
            local function failure(e) return iso.future(function() error(e, 0) end) end
            show(value():finally(function(...) return select("#", ...) end))    --> true value
            show(failure("first"):finally(value))                               --> false first
            show(value():finally(function() error("own", 0) end))               --> false own
            show(failure("first"):finally(function() return failure("own") end)) --> false own
        """)

    def test_a_completer_completes_once_and_never_inside_the_call(self):
        self.check("""
            local good, bad, chained = iso.completer(), iso.completer(), iso.completer()
            good.future:next(print)
            good:complete("value")
            bad:fail("error")
            bad.future:catch(function(e) print(e) end)
            chained:complete(iso.future(function() return "chained" end))
            try(good.fail, good, 1)
            print(chained.future:await())
            --> invalid: completer:fail: the future has been completed already
            --> value
            --> error
            --> chained
        """)

    def test_a_future_cannot_complete_with_itself(self):
        self.check("""
            local a, b = iso.completer(), iso.completer()
            a:complete(b.future) b:complete(a.future)
            try(a.future.await, a.future) --> invalid: a future cannot complete with itself
        """)

    def test_all_gives_values_in_order_or_the_first_error_once_all_are_done(self):
        self.check("""
            local function after(ms, fn, value) return iso.delayed(ms, function() return fn(value, 0) end) end
            print(table.unpack(iso.all { after(3, math.max, 1), after(0, math.max, 2), 3 }:await())) --> 1 2 3
            print(#iso.all {}:await())                                                              --> 0
            local first = after(0, error, "first")
            local all = iso.all { after(1, error, "second"), first, after(2, print, "last") }
            try(all.await, all)
            --> last 0
            --> first
        """)

    def test_all_gives_an_array_even_if_it_is_empty_or_has_a_nil(self):
        self.check("""
            print(iso.json.encode(iso.all {}:await()))                   --> []
            print(iso.json.encode(iso.all { iso.delayed(0), 2 }:await())) --> [null,2]
        """)

    def test_any_gives_the_first_outcome_and_ignores_later_errors(self):
        self.check("""
            local function fail() error("failed", 0) end
            print(iso.any { iso.future(function() return "first" end), iso.future(fail) }:await()) --> first
            local any = iso.any { iso.completer().future, iso.future(fail) }
            try(any.await, any)                                                                  --> failed
        """)

    def test_an_error_that_nobody_handles_is_uncaught_once_for_each_loose_end(self):
        self.check("""
            iso.spawn(function()
              local failed = iso.future(function() error("loose", 0) end)
              failed:next(type) failed:finally(os.time) failed:catch(type)
              iso.completer():fail("unheard")
            end, nil, { errors_are_fatal = false, on_error = inbox, on_exit = inbox })
            for _ = 1, 4 do print((inbox:receive() or {})[1]) end
            --> unheard
            --> loose
            --> loose
            --> nil
        """)

    def test_futures_and_zones_cost_nothing_until_they_are_used(self):
        self.check("""
            local function heap() collectgarbage() return collectgarbage("count") end
            iso.sleep(0) iso.microtask(os.time) iso.timer(0, type) inbox:send(1) inbox:receive()
            local before = heap()
            iso.future(os.time):await()
            print(before < 16, heap() > before + 8) --> true true
        """)


class Zones(LuaTest):
    def test_values_shadow_the_parents(self):
        self.check("""
            local root, key = iso.zone(), {}
            local outer = root:fork { values = { a = 1, b = 2, [key] = 3 } }
            local inner = outer:fork { values = { a = false } }
            print(inner:get("a"), inner:get("b"), inner:get(key), outer:get("a"), root:get("a"))
            --> false 2 3 1 nil
            print(inner.parent == outer, outer.parent == root, root.parent)     --> true true nil
            print(inner:run(function() return iso.zone() == inner, 2 end))      --> true 2
            print(pcall(inner.run, inner, error), iso.zone() == root)           --> false true
            print(iso.run_zoned(function() return iso.zone().parent == root end)) --> true
        """)

    def test_a_callback_runs_in_the_zone_where_it_was_registered(self):
        self.check("""
            local function where(what) return function() print(what, iso.zone():get("name")) end end
            local completer, port = iso.completer(), iso.port(nil, { keep_alive = false })
            iso.run_zoned(function()
              iso.microtask(where("microtask"))
              completer.future:next(where("next"))
              iso.timer(0, where("timer"))
              iso.periodic(0, function(t) t:cancel() where("periodic")() end)
              port:listen(where("handler"))
            end, { values = { name = "z" } })
            iso.run_zoned(function() completer:complete() port:send() end, { values = { name = "other" } })
            iso.timer(0, where("root"))
            --> microtask z
            --> next z
            --> timer z
            --> periodic z
            --> handler z
            --> root nil
        """)

    def test_a_suspended_event_resumes_in_its_own_zone(self):
        self.check("""
            local echo = iso.port(function() return iso.zone():get("n") end, { keep_alive = false })
            for n = 1, 2 do
              iso.microtask(function()
                iso.run_zoned(function()
                  iso.sleep(0)
                  local seen = echo:call()
                  coroutine.wrap(function() iso.delayed(0):await() end)()
                  print(iso.zone():get("n"), seen)
                end, { values = { n = n } })
              end)
            end
            --> 1 nil
            --> 2 nil
        """)

    def test_a_coroutine_that_yields_inside_a_zone_takes_the_zone_with_it(self):
        self.check("""
            local step = coroutine.wrap(function()
              iso.run_zoned(function() coroutine.yield() print(iso.zone():get("n")) end,
                { values = { n = 1 } })
            end)
            step()
            print(iso.zone():get("n"))  --> nil
            step()                      --> 1
        """)

    def test_on_error_takes_every_uncaught_error_of_its_zone_and_listeners_hear_none(self):
        self.check("""
            iso.spawn(function()
              local function raise(text) return function() error(text, 0) end end
              local result = iso.run_zoned(function()
                iso.microtask(raise("microtask"))
                iso.timer(0, raise("timer"))
                iso.future(raise("future"))
                iso.port(raise("handler"), { keep_alive = false }):send()
                iso.run_zoned(function() iso.timer(0, raise("inner zone")) end, {})
                error("own", 0)
              end, { on_error = function(e, traceback) print(e, traceback:match("main.lua")) end })
              assert(result == nil)
            end, nil, { on_error = inbox, on_exit = inbox })
            print(inbox:receive())
            --> own main.lua
            --> microtask main.lua
            --> timer main.lua
            --> future main.lua
            --> handler main.lua
            --> inner zone main.lua
            --> nil
        """)

    def test_on_error_runs_in_the_parent_zone_and_its_own_error_goes_outward(self):
        self.check("""
            iso.spawn(function()
              local function pass_on(e) error(e .. " " .. tostring(iso.zone():get("name")), 0) end
              iso.run_zoned(function()
                iso.run_zoned(function() error("seen in", 0) end,
                  { values = { name = "b" }, on_error = pass_on })
              end, { values = { name = "a" }, on_error = pass_on })
            end, nil, { on_error = inbox })
            print(inbox:receive()[1]) --> seen in a nil
        """)

    def test_without_on_error_a_zones_function_raises_to_its_caller(self):
        self.check("""
            iso.run_zoned(function()
              try(iso.run_zoned, function() error("plain", 0) end, {})                  --> plain
              local zone = iso.zone():fork { on_error = error }
              try(zone.run, zone, function() error("run does not guard", 0) end)        --> run does not guard
            end, { on_error = error })
        """)

    def test_a_futures_error_never_crosses_into_another_error_zone(self):
        self.check("""
            local failed = iso.run_zoned(function()
              return iso.future(function() error("boom", 0) end)
            end, { on_error = function(e) print("its own zone got", e) end })
            failed:catch(function() print("caught outside") end)
            --> its own zone got boom
        """)

    def test_a_calls_error_goes_to_its_caller_and_not_to_the_zone(self):
        self.check("""
            local port = iso.run_zoned(function()
              return iso.port(function(later)
                if later then return iso.future(function() error("later", 0) end) end
                error("now", 0)
              end, { keep_alive = false })
            end, { on_error = print })
            try(port.call, port, false) --> failed: now
            try(port.call, port, true)  --> failed: later
        """)

    def test_a_hook_gets_the_zone_where_the_call_began_and_can_pass_it_up_or_not(self):
        self.check("""
            local function tag(name)
              return { values = { name = name }, print = function(parent, zone, line)
                if line == "secret" then return end
                parent:print(zone, name .. "/" .. zone:get("name") .. " " .. line)
              end }
            end
            iso.run_zoned(function()
              iso.run_zoned(function() print("secret") print(1, nil) end, tag("inner"))
            end, tag("outer"))
            --> outer/inner inner/inner 1 nil
        """)

    def test_timers_sleep_future_and_delayed_go_through_create_timer(self):
        self.check("""
            iso.run_zoned(function()
              iso.timer(1e7, type)
              iso.sleep(2e7)
              iso.future(os.time):await()
              iso.delayed(3e7):await()
              iso.periodic(4e7, function(t) t:cancel() print("ticked") end)
            end, {
              create_timer = function(parent, zone, ms, fn)
                print(("timer %d"):format(ms))
                return parent:create_timer(zone, 0, fn)
              end,
              create_periodic = function(parent, zone, ms, fn)
                print(("periodic %d"):format(ms))
                return parent:create_periodic(zone, 1, fn)
              end,
            })
            --> timer 10000000
            --> timer 20000000
            --> timer 0
            --> timer 30000000
            --> periodic 40000000
            --> ticked
        """)

    def test_schedule_microtask_can_keep_the_microtasks_for_later(self):
        self.check("""
            local kept = {}
            iso.run_zoned(function()
              iso.microtask(function() print("ran in", iso.zone():get("name")) end)
            end, { values = { name = "z" },
              schedule_microtask = function(_, _, fn) kept[#kept + 1] = fn end })
            iso.sleep(0)
            print(#kept)    --> 1
            kept[1]()       --> ran in z
        """)

    def test_register_callback_wraps_each_callback_and_run_surrounds_it(self):
        self.check("""
            iso.run_zoned(function()
              iso.timer(0, function(t) print("timer", t.tick) end)
            end, {
              register_callback = function(parent, zone, fn)
                print("registered")
                return parent:register_callback(zone, function(...) print("wrapper") return fn(...) end)
              end,
              run = function(parent, zone, fn)
                print("enter")
                local result = parent:run(zone, fn)
                print("leave")
                return result
              end,
            })
            --> enter
            --> registered
            --> leave
            --> enter
            --> wrapper
            --> timer 1
            --> leave
        """)

    def test_fork_can_change_a_new_zone(self):
        self.check("""
            iso.run_zoned(function()
              iso.run_zoned(function() print(iso.zone():get("n")) end, { values = { n = 1 } }) --> 2
            end, { fork = function(parent, zone, spec)
              return parent:fork(zone, { values = { n = spec.values.n + 1 } })
            end })
        """)
