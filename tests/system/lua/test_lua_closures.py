"""What a function takes with it through iso.spawn and iso.run."""

import pytest

from lua_values_case import ValuesTest

pytestmark = pytest.mark.tsan


class Upvalues(ValuesTest):
    def test_values_arrive_as_in_a_message(self):
        text = ('[1,1.0,"é",null,[],{},[1,null],{"$bin":"/w=="},18446744073709551615,{"$ext":[5,""]},'
                '{"$map":[[1,2]]}]')
        self.assert_prints(f"""
            local value, nothing, null = iso.json.decode('{text}'), nil, iso.null
            iso.run(function() print(iso.json.encode(value), nothing, null == iso.null) end)
        """, f"{text}\tnil\ttrue")

    def test_upvalues_are_copied_at_the_spawn_and_shared_with_nobody(self):
        self.assert_prints("""
            local port, count, list = iso.port(), 1, { "a" }
            local child = iso.spawn(function()
              count, list[2] = count + 10, "child"
              port:send(count .. table.concat(list))
            end, nil, { paused = true })
            count, list[1] = 2, "b"
            child:resume(child.pause_capability)
            print(port:receive(), count, #list)
            port:close()
        """, "11achild\t2\t1")

    def test_functions_may_refer_to_themselves_and_each_other(self):
        self.assert_prints("""
            local odd
            local function even(n) return n == 0 or odd(n - 1) end
            function odd(n) return n ~= 0 and even(n - 1) end
            local function factorial(n) return n < 2 and 1 or n * factorial(n - 1) end
            print(iso.run(even, 7), iso.run(factorial, 5))
        """, "false\t120")

    def test_functions_that_shared_a_variable_still_do(self):
        self.assert_prints("""
            local count = 0
            local function add() count = count + 1 end
            local function get() return count end
            print(iso.run(function() add() add() return get(), count end))
        """, "2\t2")

    def test_a_table_that_is_reached_twice_is_still_one_table(self):
        self.assert_prints("""
            local inner = {}
            local outer = { inner, [inner] = true }
            print(iso.run(function() return outer[1] == inner, outer[inner] end))
        """, "true\ttrue")

    def test_a_table_takes_its_functions_and_its_metatable(self):
        self.assert_prints("""
            local Point = {}
            Point.__index = Point
            function Point.new(x) return setmetatable({ x = x }, Point) end
            function Point:doubled() return Point.new(self.x * 2) end
            local point = Point.new(4)
            print(iso.run(function() return point:doubled():doubled().x end))
        """, "16")

    def test_globals_are_fresh(self):
        self.assert_prints("""
            answer, string.extra, tostring = 42, true, nil
            local globals = _G
            iso.run(function() print(answer, string.extra, tostring(1), globals == _G) leaked = true end)
            print(leaked)
        """, "nil\tnil\t1\ttrue", "nil")

    def test_built_in_modules_and_their_functions_arrive_by_name(self):
        self.assert_prints("""
            local text, json, random, format, now = string, iso.json, math.random, string.format, iso.now
            iso.run(function()
              print(text == string, json == iso.json, random == math.random, format("%d", 5), now == iso.now)
            end)
        """, "true\ttrue\ttrue\t5\ttrue")

    def test_a_required_module_arrives_by_name_and_runs_afresh(self):
        self.write_file("counter.lua", 'require("isoport").sleep(0) return { count = 0 }')
        self.assert_prints("""
            local counter = require "counter"
            counter.count, counter.unsendable = 5, coroutine.create(print)
            print(iso.run(function(step) return counter.count + step, counter == require "counter" end, 1))
        """, "1\ttrue")

    def test_an_error_value_is_still_one(self):
        self.assert_prints("""
            local _, problem = pcall(iso.bytes)
            print(iso.run(function() return iso.type(problem), problem.code end))
        """, "error\tinvalid")

    def test_a_handle_still_controls_its_isolate(self):
        self.assert_prints("""
            local port = iso.port()
            local child = iso.spawn(function() iso.port() end, nil, { on_exit = port })
            iso.run(function() child:kill() end)
            print(port:receive())
            port:close()
        """, "nil")

    def test_errors_in_a_copied_function_keep_their_file_and_line(self):
        self.write_lua(self.script("""
            local function fail()
              error("here")
            end
            print(select(2, iso.run(function() return pcall(fail) end)))
        """), "lines.lua")
        self.assertRegex(self.cli_output("run", "lines.lua"), r"lines\.lua:2: here\n\Z")


class Refusals(ValuesTest):
    def test_a_coroutine_is_refused_by_the_name_of_its_upvalue(self):
        for function in ("iso.spawn", "iso.run"):
            self.assert_raises(f"local job = coroutine.create(print); {function}(function() return job end)",
                               "invalid", function, "upvalue 'job' is a coroutine")

    def test_a_refusal_gives_the_way_through_functions_and_tables(self):
        self.assert_raises("""
            local config = { jobs = { 1, coroutine.create(print) } }
            local function helper() return config end
            iso.run(function() return helper() end)
        """, "invalid", "upvalue 'helper -> config.jobs[2]'")

    def test_a_string_that_is_not_utf8_is_refused(self):
        self.assert_raises(r'local raw = ("\xff"):rep(1); iso.run(function() return raw end)', "invalid",
                           "upvalue 'raw'", "iso.bytes")

    def test_a_cycle_of_tables_is_refused(self):
        self.assert_raises("local ring = {}; ring.next = ring; iso.run(function() return ring end)",
                           "invalid", "upvalue 'ring.next' is a cycle")

    def test_what_belongs_to_one_isolate_is_refused(self):
        kinds = {"iso.timer(0, function() end)": "a timer", "iso.completer().future": "a future",
                 "iso.zone()": "a zone", "('a'):gmatch('.')": "a built-in function with state"}
        for value, kind in kinds.items():
            self.assert_raises(f"local mine = {value}; iso.run(function() return mine end)", "invalid",
                               f"upvalue 'mine' is {kind}")

    def test_upvalues_past_the_size_of_a_message_are_refused(self):
        self.start_daemon(message_size="64KiB")
        self.assert_raises('local text = ("x"):rep(70000); iso.run(function() return #text end)', "too_large",
                           "message_size")

    def test_a_chain_of_five_hundred_functions_is_the_longest(self):
        chain = """
            local f = function() return "end" end
            for _ = 2, %d do local inner = f; f = function() return inner() end end
            print(iso.run(f))
        """
        self.assert_prints(chain % 500, "end")
        self.assert_raises(chain % 501, "invalid", "more than 500")

    def test_a_finaliser_cannot_be_armed_through_a_copy(self):
        self.assert_raises("""
            local meta = {}
            local object = setmetatable({}, meta)
            meta.__gc = function() while true do end end
            iso.run(function() return object end)
        """, "invalid", "upvalue 'object", "__gc")
