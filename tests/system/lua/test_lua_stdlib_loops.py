"""No function of the library loops in C for long: each can be killed, or refuses the work."""

from pathlib import Path

import wire
from lua_values_case import ValuesTest

BACKTRACKING = '("a"):rep(40), ("a*"):rep(20) .. "b"'
ENDLESS_LIST = "setmetatable({}, { __len = function() return 1 << 62 end })"
# Sorting these compares whole mebibytes, a million times over.
LONG_STRINGS = """
    local list, text = {}, ("x"):rep(4 << 20)
    local texts = { text .. "a", text .. "b" }
    for index = 1, 100000 do list[index] = texts[index % 2 + 1] end
"""


class Kills(ValuesTest):
    def has_running_thread(self):
        for path in Path(f"/proc/{self.daemon.pid}/task").glob("*/stat"):
            try:
                if path.read_text().rpartition(")")[2].split()[0] == "R":
                    return True
            except (FileNotFoundError, ProcessLookupError):
                continue
        return False

    def assert_dies_on_kill(self, call, prepare=""):
        """The call would outlast the test's deadline. It is made under pcall, which must not save it."""
        client = self.connect()
        memory, listener = self.status()["memory"], client.open()
        source = self.script(f"""{prepare}
            local port = ...
            port:send("starting")
            pcall(function() {call} end)
            port:send("survived")
        """)
        handle = client.request("spawn", path=str(self.folder / "loop.lua"), source=source, wait=False,
                                message=wire.port_value(listener), on_exit=listener)
        self.assertEqual(client.receive().message, "starting")
        started = self.daemon.cpu_seconds()
        self.wait_until(lambda: self.daemon.cpu_seconds() > started + 0.025, "the call to get going")
        self.wait_until(self.has_running_thread, "a thread to be seen running")

        client.request("kill", isolate=handle["control_port"], capability=handle["terminate_capability"],
                       priority="immediate")
        self.assertIsNone(client.receive().message)
        self.wait_until(lambda: not self.has_running_thread(), "the daemon's CPU use to stop")
        client.request("close", port=listener)
        self.wait_until(lambda: self.status()["memory"] == memory, "the isolate's memory to be refunded")

    def test_a_backtracking_find_dies(self):
        self.assert_dies_on_kill(f"string.find({BACKTRACKING})")

    def test_a_backtracking_match_dies(self):
        self.assert_dies_on_kill('("a"):rep(40):match(("(a-)"):rep(20) .. "b")')

    def test_a_backtracking_gmatch_dies(self):
        self.assert_dies_on_kill(f"for _ in string.gmatch({BACKTRACKING}) do end")

    def test_a_backtracking_gsub_dies(self):
        self.assert_dies_on_kill(f'string.gsub({BACKTRACKING}, "")')

    def test_a_search_for_a_balance_that_never_comes_dies(self):
        self.assert_dies_on_kill('("("):rep(1 << 20):find("%b()")')

    def test_a_scan_with_a_huge_set_dies(self):
        self.assert_dies_on_kill('("a"):rep(1 << 20):find("[" .. ("b"):rep(1 << 20) .. "]")')

    def test_a_gsub_with_a_huge_replacement_that_adds_nothing_dies(self):
        self.assert_dies_on_kill('("a"):rep(1 << 20):gsub("", ("%0"):rep(1 << 20))')

    def test_a_move_over_a_huge_range_dies(self):
        self.assert_dies_on_kill("table.move({}, 1, 1 << 62, 2)")

    def test_an_insert_into_an_endless_list_dies(self):
        self.assert_dies_on_kill(f"table.insert({ENDLESS_LIST}, 1, 0)")

    def test_a_remove_from_an_endless_list_dies(self):
        self.assert_dies_on_kill(f"table.remove({ENDLESS_LIST}, 1)")

    def test_a_concat_over_a_huge_range_dies(self):
        self.assert_dies_on_kill('table.concat(setmetatable({}, { __index = table.concat }), "", 1, 1 << 62)')

    def test_an_unpack_through_slow_metamethods_dies(self):
        self.assert_dies_on_kill('table.unpack(text, 1, 900000)', prepare="""
            local text = ("x"):rep(2 << 20)
            getmetatable(text).__index = utf8.len
        """)

    def test_a_sort_without_an_order_function_dies(self):
        self.assert_dies_on_kill("table.sort(list)", prepare=LONG_STRINGS)

    def test_a_sort_by_a_built_in_function_dies(self):
        self.assert_dies_on_kill(
            "table.sort(setmetatable({}, { __len = function() return 1 << 30 end }), math.type)")

    def test_a_load_that_takes_quadratic_time_dies(self):
        self.start_daemon(isolate_memory="256MiB")
        self.assert_dies_on_kill("load(text)", prepare="""
            local labels = {}
            for index = 1, 32000 do labels[index] = ("::l%x::f()"):format(index) end
            local text = ("do " .. table.concat(labels) .. " end "):rep(100)
        """)


class Caps(ValuesTest):
    def test_repeating_nothing_takes_no_time(self):
        self.assert_prints('print(#(""):rep(1 << 62), #(""):rep(1 << 62, ""))', "0\t0")

    def test_a_plain_search_takes_linear_time(self):
        self.assert_prints('print(("a"):rep(8 << 20):find(("a"):rep(4 << 20) .. "b", 1, true))', "nil")

    def test_many_arguments_that_come_to_more_than_64_mebibytes_are_refused(self):
        self.assert_prints("""
            local list, padded = {}, (" "):rep(1 << 20) .. "1"
            for index = 1, 100000 do list[index] = padded end
            local targets = { string.format, string.pack, string.char, utf8.char, math.max, math.min }
            for _, target in ipairs(targets) do
              print(select(2, pcall(target, table.unpack(list))))
            end
        """, *["arguments come to more than 64 MiB; pass 8 or fewer at a time"] * 6)

    def test_a_date_format_past_64_kibibytes_is_refused(self):
        self.assert_prints('print(#os.date(("%%"):rep(32768)), pcall(os.date, ("%%"):rep(32769)))',
                           "32768\tfalse\tbad argument #1 to 'os.date' (format longer than 64 KiB)")

    def test_the_limit_on_an_events_time_ends_a_backtracking_pattern(self):
        self.start_daemon(event_time="50ms")
        result = self.run_lua(f"pcall(string.find, {BACKTRACKING}) print('survived')")
        self.assertEqual(result.stdout, "")
        self.assertIn("event_time", result.stderr)
