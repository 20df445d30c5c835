"""iso.bytes, and the shared blobs behind large ones."""

import pytest

from lua_values_case import ValuesTest

pytestmark = pytest.mark.asan


class Bytes(ValuesTest):
    def test_bytes_have_a_length_a_text_and_equality(self):
        self.assert_prints(r"""
            for _, text in ipairs { "", "a\0\xff", ("x"):rep(5000) } do
              local b = iso.bytes(text)
              print(#b, tostring(b) == text, b == iso.bytes(text), b == iso.bytes(text .. "y"), b == text)
            end
        """, *(f"{size}\ttrue\ttrue\tfalse\tfalse" for size in (0, 3, 5000)))

    def test_shared_bytes_count_against_message_size_exactly_as_they_are_written(self):
        self.start_daemon(message_size="128KiB")
        client = self.serve("function(m) return m end")
        largest = [b"x" * 5000, b"y" * (128 * 1024 - 5000 - 9)]
        self.assertEqual(client.call("service", largest), largest)
        self.assert_prints("""
            local one_more = { iso.bytes(("x"):rep(5000)), iso.bytes(("y"):rep(128 * 1024 - 5000 - 8)) }
            print(select(2, pcall(iso.send, "service", one_more)).code)
        """, "too_large")

    def test_sub_counts_as_string_sub_does(self):
        self.assert_prints("""
            local places = { math.mininteger, -5001, -5000, -5, -4, -1, 0, 1, 2, 4, 5, 5000, math.maxinteger }
            local agreed = 0
            for _, text in ipairs { "abcd", ("abcde"):rep(1000) } do
              for _, first in ipairs(places) do
                for index = 0, #places do
                  local last = places[index]
                  local part = iso.bytes(text):sub(first, last)
                  if part == iso.bytes(text:sub(first, last)) then agreed = agreed + 1 end
                end
              end
            end
            print(agreed)
        """, str(2 * 13 * 14))

    def test_bytes_cannot_be_changed(self):
        self.assert_prints('print((pcall(function() iso.bytes("a")[1] = 0 end)))', "false")

    def test_large_bytes_pass_between_isolates_without_a_copy(self):
        # Only the very same blob comes back as the very same Lua value.
        self.assert_prints("""
            local function echo(value) return value end
            local small, large = iso.bytes("x"), iso.bytes(("x"):rep(1 << 20))
            print(rawequal(iso.run(echo, small), small), rawequal(iso.run(echo, { large })[1], large))
            print(rawequal(iso.run(function() return large end), large))
        """, "false\ttrue", "true")

    def test_large_bytes_outlive_the_isolate_that_made_them(self):
        self.assert_prints("""
            local port = iso.port()
            iso.spawn(function() port:send(iso.bytes(("ab"):rep(50000))) end, nil, { on_exit = port })
            local large = port:receive()
            port:receive()
            port:close()
            print(tostring(large) == ("ab"):rep(50000))
        """, "true")

    def test_large_bytes_count_against_the_size_of_a_message(self):
        self.start_daemon(message_size="64KiB")
        self.assert_raises('local b = iso.bytes(("x"):rep(40000)); iso.run(print, b, b)',
                           "too_large", "message_size")

    def test_large_bytes_count_against_the_memory_of_whoever_holds_them(self):
        self.start_daemon(isolate_memory="2MiB")
        result = self.run_lua(self.script("""
            local text, kept = ("x"):rep(100000), {}
            for index = 1, 100 do kept[index] = select(2, pcall(iso.bytes, text)) end
            print("survived")
        """))
        self.assertEqual(result.stdout, "")
        self.assertIn("isolate_memory", result.stderr)

    def test_large_bytes_that_are_garbage_are_collected_long_before_the_limit(self):
        client = self.serve("function(text) for _ = 1, 300 do iso.bytes(text) end end")
        client.call("service", "x" * 100000)
        self.assertLess(self.rows("isolates")[0]["memory"], 2 << 20)

    def test_collected_bytes_cannot_be_found_in_a_weak_table(self):
        self.assert_prints("""
            local weak = setmetatable({}, { __mode = "k" })
            local function add() weak[iso.bytes(("x"):rep(100000))] = true end
            add()
            collectgarbage()
            print(next(weak))
        """, "nil")

    def test_no_memory_stays_charged_once_the_holders_are_gone(self):
        before = self.status()["memory"]
        self.assert_prints("""
            local large = iso.bytes(("x"):rep(1 << 20))
            print(#iso.run(function(copy) return copy:sub(2), large end, large))
            pcall(iso.run, function() return large end, print)
        """, str((1 << 20) - 1))
        self.wait_until(lambda: self.status()["memory"] == before, "the memory to be refunded")

    def test_a_script_cannot_make_the_ext_that_refers_to_a_blob(self):
        for kind in (96, 127, 96 + 256, 96 - 256):
            self.assert_raises(f'iso.ext({kind}, "12345678")', "invalid", "from -128 to 95")
        self.assert_raises("""iso.json.decode('{"$ext": [96, "MTIzNDU2Nzg="]}')""",
                           "invalid", "iso.json.decode")
