"""What a script may touch, and that it behaves as Lua's own library does."""

import itertools
import shutil
import unittest
from pathlib import Path

from lua_values_case import ValuesTest

LUA = shutil.which("lua5.4")
GLOBALS = ("_G _VERSION assert collectgarbage coroutine error getmetatable ipairs load math next os pairs "
           "pcall print rawequal rawget rawlen rawset require select setmetatable string table tonumber "
           "tostring type utf8 warn xpcall")


class Sandbox(ValuesTest):
    def names_in(self, table):
        return self.lua_lines(f"""
            local names = {{}}
            for name in pairs({table}) do names[#names + 1] = name end
            table.sort(names)
            print(table.concat(names, " "))
        """)

    def test_the_globals_are_these_and_no_others(self):
        self.assertEqual(self.names_in("_G"), [GLOBALS])

    def test_os_only_tells_the_time(self):
        self.assertEqual(self.names_in("os"), ["date time"])

    def test_what_is_left_out_cannot_be_required(self):
        for name in ("io", "debug", "package"):
            self.assert_raises(f'require "{name}"', "not_found")

    def test_load_refuses_bytecode_in_every_mode(self):
        self.assert_prints("""
            local code = string.dump(function() end)
            print((load(code)), (load(code, "", "b")), (load(code, "", "bt")), (load(code:gmatch("."))))
        """, "nil\tnil\tnil\tnil")

    def test_a_metatable_with_a_finaliser_is_refused(self):
        for value in ("print", "false"):
            self.assert_raises(f"setmetatable({{}}, {{ __gc = {value} }})", "invalid", "__gc", "__close")

    def test_a_finaliser_that_is_added_later_never_runs(self):
        self.assert_prints("""
            local meta = {}
            setmetatable({}, meta)
            meta.__gc = print
            collectgarbage()
            print("collected")
        """, "collected")

    def test_each_isolate_has_random_numbers_of_its_own(self):
        for prepare in ("", "math.randomseed()"):
            numbers = self.lua_lines(self.script(
                f"for _ = 1, 50 do print(iso.run(function() {prepare} return math.random(0) end)) end"))
            self.assertEqual(len(set(numbers)), 50)

    def test_a_change_to_a_library_stays_in_its_isolate(self):
        self.assert_prints("""
            iso.run(function() string.upper, getmetatable("").__add = nil, nil end)
            print(("a"):upper(), "1" + 1, iso.run(function() return ("b"):upper(), "1" + 2 end))
        """, "A\t2\tB\t3")


class Laziness(ValuesTest):
    """Each script does its one thing before anything else has touched the library."""

    def assert_first(self, source, line):
        self.assertEqual(self.lua_lines(source), [line])

    def test_a_library_costs_nothing_until_it_is_used(self):
        self.assert_first("""
            local function size() collectgarbage() return collectgarbage("count") * 1024 end
            local before = size()
            local _ = string, table, math, utf8, coroutine
            print(size() - before > 3000)
        """, "true")

    def test_strings_have_methods(self):
        self.assert_first('print(("a"):upper(), ("a").nothing)', "A\tnil")

    def test_strings_take_part_in_arithmetic(self):
        self.assert_first('print("10" + 1, -"2", "7" // "2")', "11\t-2\t3")

    def test_the_metatable_of_strings_is_the_real_one(self):
        self.assert_first('getmetatable("").__index.shout = print; ("a"):shout(string.shout == print)',
                          "a\ttrue")

    def test_strings_keep_their_methods_without_the_global(self):
        self.assert_first('string = nil; print(("a"):upper(), string)', "A\tnil")

    def test_the_globals_have_no_metatable(self):
        self.assert_first("print(getmetatable(_G), type(math))", "nil\ttable")

    def test_rawget_finds_a_global(self):
        self.assert_first('print(rawget(_G, "select") == select)', "true")

    def test_next_finds_the_globals(self):
        self.assert_first("local n = 0; for _ in next, _ENV do n = n + 1 end; print(n)",
                          str(len(GLOBALS.split())))

    def test_a_global_that_is_removed_stays_away(self):
        self.assert_first("""
            local _ = type
            type, select = nil, nil
            rawset(_G, "math", nil)
            print(type, select, math)
        """, "nil\tnil\tnil")

    def test_a_global_that_is_replaced_stays_so(self):
        self.assert_first("table = 5; for _ in pairs(_G) do end; print(table)", "5")

    def test_a_metatable_on_the_globals_hides_none_of_them(self):
        self.assert_first("""
            setmetatable(_G, { __index = function() return "undeclared" end, __newindex = error })
            print(math.floor(1.5), nothing)
        """, "1\tundeclared")

    def test_an_environment_can_inherit_from_the_globals(self):
        self.assert_first("""
            local environment = setmetatable({}, { __index = _G })
            print(load("return utf8.len(_VERSION)", "", "t", environment)())
        """, "7")


@unittest.skipUnless(LUA, "lua5.4 is not installed")
class AgainstLua(ValuesTest):
    def assert_same_output(self, name, count=0):
        script = Path(__file__).resolve().parent / "differential" / name
        expected = self.run_program(LUA, script, count, cwd=script.parent)
        self.assertEqual(expected.returncode, 0, expected)
        self.assertGreater(len(expected.lines), count)
        lines, printed = expected.lines, self.cli_output("run", script, count).split("\n")[:-1]
        for number, (theirs, ours) in enumerate(itertools.zip_longest(lines, printed)):
            if theirs != ours:
                self.fail(f"Lua gives {theirs!r}, not {ours!r}, after {lines[:number][-5:]}")

    def test_patterns_behave_as_in_lua(self):
        self.assert_same_output("patterns.lua", 2000)

    def test_the_table_library_behaves_as_in_lua(self):
        self.assert_same_output("tables.lua", 500)

    def test_the_base_library_behaves_as_in_lua(self):
        self.assert_same_output("base.lua")
