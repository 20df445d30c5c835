"""Lua values as messages, and messages as Lua values."""

import random
import struct

import msgpack
import pytest

import wire
from lua_values_case import ValuesTest

pytestmark = pytest.mark.asan

ECHO = "function(message) return message end"


def nested(depth):
    return [nested(depth - 1)] if depth else 0


def random_value(dice, levels):
    """Encoded. A map's keys are of any kind, and may repeat."""
    size, bits = dice.choice([0, 1, 1, 2, 3, 8, 16, 32]), dice.getrandbits(64) >> dice.randrange(64)
    kind = dice.randrange(5) if levels else 0
    if kind == 0:
        return wire.encode(dice.choice([
            None, bits % 2 == 0, bits, -(bits >> 1), float(size), -0.0, float("nan"), dice.random(),
            "".join(dice.choices("a\0é😀", k=size)), dice.randbytes(size), wire.port_value(bits),
            wire.capability_value(bits), msgpack.ExtType(dice.randrange(96), dice.randbytes(size))]))
    count = size % 15
    if kind < 3:
        return bytes([0x90 + count]) + b"".join(random_value(dice, levels - 1) for _ in range(count))
    keys = (wire.encode(f"key{n}") if kind == 3 else random_value(dice, levels - 1) for n in range(count))
    return bytes([0x80 + count]) + b"".join(key + random_value(dice, levels - 1) for key in keys)


def without_key_order(encoded):
    """A text that tells all values apart, 1 from 1.0 too."""
    return repr(msgpack.unpackb(encoded, strict_map_key=False,
                                object_pairs_hook=lambda pairs: ("map", sorted(map(repr, pairs)))))


class RoundTrips(ValuesTest):
    def assert_echoed(self, *values):
        """Compares encodings, which tell 1 from 1.0 and 0.0 from -0.0."""
        client = self.serve(ECHO)
        for value in values:
            with self.subTest(value=repr(value)[:80]):
                head = b"\x94\x02" + wire.encode(client.start_call("service", value)) + b"\xc0"
                self.assertEqual(client.read_body(), head + wire.encode(value))

    def assert_echoed_as_json(self, *texts):
        self.serve(ECHO)
        for text in texts:
            self.assertEqual(self.cli_output("call", "service", "--", text), text + "\n")

    def test_large_integers_and_odd_floats_pass_the_command_line_and_lua_unchanged(self):
        self.assert_echoed_as_json(
            '[9007199254740993,-9223372036854775808,18446744073709551615,-0.0,{"$float":"nan"}]')

    def test_empty_containers_and_nulls_pass_the_command_line_and_lua_unchanged(self):
        self.assert_echoed_as_json("[]", "{}", "[1,null,2]")

    def test_integers_keep_their_value(self):
        edges = [sign * 2**bits + step for sign in (1, -1) for bits in (5, 7, 8, 16, 32, 53)
                 for step in (-1, 0, 1)]
        self.assert_echoed(0, *edges, 2**63 - 1, -2**63, 2**63, 2**64 - 1)

    def test_floats_stay_floats(self):
        self.assert_echoed(1.0, -0.0, 0.1, 2.0**63, 5e-324, float("inf"), float("-inf"), float("nan"))

    def test_str_and_bin_stay_apart(self):
        self.assert_echoed("", b"", "é\0€", b"text", b"\xff", "x" * 70000,
                           b"x" * 4095, b"x" * 4096, [b"y" * 70000])

    def test_nulls_keep_their_places(self):
        self.assert_echoed(None, [None], [1, None, None], {"a": None}, {None: 1}, False, [False])

    def test_arrays_and_maps_stay_apart(self):
        self.assert_echoed([], {}, [[], {}], {"a": []}, {1: "a"}, {0: "a"}, list(range(70000)))

    def test_ports_capabilities_and_other_ext_pass(self):
        self.assert_echoed(wire.port_value(7), wire.capability_value(2**64 - 1), msgpack.Timestamp(1, 2),
                           msgpack.ExtType(0, b""), msgpack.ExtType(1, b"short"), msgpack.ExtType(95, b"x"))

    def test_any_value_can_be_a_key(self):
        self.assert_echoed({True: 1}, {1.5: 1}, {b"k": 1}, {2**64 - 1: 1}, {(1, 2): 1},
                           {wire.port_value(7): 1})

    def test_keys_that_a_table_would_merge_change_or_refuse_pass(self):
        self.assert_echoed({1.0: "a"}, {float("nan"): "a"}, wire.Raw(b"\x83\xa1k\x01\xa1j\x80\xa1k\x03"),
                           wire.Raw(b"\x82\x01\x01\xcb" + struct.pack(">d", 1) + b"\x02"))

    def test_repeated_keys_at_every_depth_are_read_in_linear_time(self):
        self.assert_echoed(wire.Raw(b"\x82\x00" * 30 + b"\x00" + b"\x00\x00" * 30))

    def test_random_values_pass(self):
        client, dice = self.serve(ECHO), random.Random(1)
        values = [random_value(dice, 3) for _ in range(200)]
        calls = [client.start_call("service", wire.Raw(value)) for value in values]
        for call, value in zip(calls, values):
            sent = b"\x94\x02" + wire.encode(call) + b"\xc0" + value
            self.assertEqual(without_key_order(client.read_body()), without_key_order(sent))

    def test_thirty_levels_pass(self):
        self.assert_echoed(nested(30))

    def test_maps_of_every_header_size_keep_their_pairs(self):
        client = self.serve(ECHO)
        for size in (15, 16, 65535, 65536):
            value = [{f"k{index}": index for index in range(size)}, "after"]
            self.assertEqual(client.call("service", value), value)


class Sending(ValuesTest):
    def assert_sent(self, expression, expected):
        sent = self.serve(f"function() return {expression} end").call("service", None)
        self.assertEqual(sent, expected)

    def assert_unsendable(self, source, *words, code="invalid"):
        self.assert_raises(f"local m; {source}; iso.port(nil, {{keep_alive = false}}):send(m)", code, *words)

    def test_a_table_with_keys_from_one_to_n_is_an_array(self):
        self.assert_sent('{[3] = "c", [1] = "a", [2] = "b"}', ["a", "b", "c"])

    def test_any_other_table_is_a_map(self):
        self.assert_sent('{{}, {1, nil, 3}, {1, x = 2}, {[0] = 0, 1}, {[2] = 2}}',
                         [{}, {1: 1, 3: 3}, {1: 1, "x": 2}, {0: 0, 1: 1}, {2: 2}])

    def test_array_and_map_say_which_a_table_is(self):
        self.assert_sent('{iso.array{}, iso.array(), iso.map{"a"}, iso.map(iso.array{})}',
                         [[], [], {1: "a"}, {}])

    def test_holes_in_a_declared_array_are_nulls(self):
        self.assert_sent("iso.array{[1] = 1, [4] = 4}", [1, None, None, 4])

    def test_a_declared_array_takes_only_positions(self):
        self.assert_unsendable("m = {list = iso.array{1, x = 2}}", "list.x", "iso.map")

    def test_a_table_with_a_metatable_cannot_be_declared(self):
        self.assert_raises("iso.array(setmetatable({}, {}))", "invalid", "iso.array", "metatable")

    def test_a_received_array_that_is_emptied_is_still_an_array(self):
        client = self.serve("function(list) table.remove(list) return list end")
        self.assertEqual(client.call("service", [1]), [])

    def test_a_received_array_that_gains_a_name_becomes_a_map(self):
        client = self.serve("function(list) list.n = #list return list end")
        self.assertEqual(client.call("service", ["a"]), {1: "a", "n": 1})

    def test_metatables_are_neither_sent_nor_consulted(self):
        self.assert_sent("setmetatable({a = 1}, {__index = error, __pairs = error, __len = error})", {"a": 1})

    def test_a_table_that_appears_twice_is_no_cycle(self):
        self.assert_sent("(function() local t = {1} return {t, {t}} end)()", [[1], [[1]]])

    def test_an_error_value_is_sent_as_its_fields(self):
        sent = self.serve("function() return {select(2, pcall(iso.bytes))} end").call("service", None)
        self.assertEqual((sent[0].keys(), sent[0]["code"]), ({"code", "message"}, "invalid"))

    def test_a_function_is_refused_with_its_place(self):
        self.assert_unsendable("m = {items = {1, {name = print}}}", "a function at items[2].name")

    def test_a_coroutine_is_refused_with_its_place(self):
        self.assert_unsendable('m = {["a b"] = coroutine.create(print)}', 'a coroutine at ["a b"]')

    def test_a_future_or_a_zone_is_refused_by_its_kind(self):
        self.assert_unsendable("m = {result = iso.delayed(0)}", "a future at result")
        self.assert_unsendable("m = iso.zone()", "the message is a zone")
        self.assert_prints("print(iso.type(iso.completer()), (pcall(iso.map, iso.zone())))",
                           "completer\tfalse")

    def test_a_string_that_is_not_utf8_is_refused_with_its_place(self):
        self.assert_unsendable(r'm = {ok = {"\xff"}}', "not UTF-8 at ok[1]", "iso.bytes")

    def test_a_key_that_is_not_utf8_is_refused(self):
        self.assert_unsendable(r'm = {ok = {["\xed\xa0\x80"] = 1}}', "not UTF-8 at ok<key>")

    def test_a_cycle_is_refused_with_its_place(self):
        self.assert_unsendable("m = {a = {}}; m.a.back = m", "a cycle at a.back")

    def test_thirty_one_levels_are_refused(self):
        self.assert_unsendable("m = 0; for _ = 1, 31 do m = {m} end", "more than 30 deep")

    def test_a_message_past_the_limit_is_refused(self):
        self.start_daemon(message_size="64KiB")
        self.assert_unsendable('m = {("x"):rep(70000)}', "message_size", code="too_large")

    def test_shared_tables_that_stand_for_terabytes_are_refused_at_the_limit(self):
        self.start_daemon(message_size="64KiB")
        self.assert_unsendable("m = 0; for _ = 1, 25 do m = {m, m, m, m} end",
                               "message_size", code="too_large")

    def test_a_declared_array_with_a_huge_hole_is_refused_at_once(self):
        self.assert_unsendable("m = iso.array{[math.maxinteger] = 1}", "message_size", code="too_large")


class Receiving(ValuesTest):
    def test_a_whole_null_is_nil_and_one_inside_is_iso_null(self):
        client = self.serve("function(m) return m and {#m, m[1] == iso.null, tostring(m[1])} or type(m) end")
        self.assertEqual(client.call("service", None), "nil")
        self.assertEqual(client.call("service", [None, None]), [2, True, "null"])

    def test_iso_type_names_each_kind(self):
        client = self.serve("function(m) for i, v in ipairs(m) do m[i] = iso.type(v) end return m end")
        kinds = {"null": None, "boolean": True, "number": 1, "string": "", "bytes": b"", "array": [],
                 "map": {}, "pairs": {1.0: 1}, "uint64": 2**63, "ext": msgpack.ExtType(9, b""),
                 "port": wire.port_value(7), "capability": wire.capability_value(7)}
        self.assertEqual(client.call("service", list(kinds.values())), list(kinds))

    def test_a_received_table_seems_to_have_no_metatable_and_takes_one(self):
        client = self.serve(
            "function(m) return {getmetatable(m) == nil, setmetatable(m, {__index = {x = 5}}).x} end")
        self.assertEqual(client.call("service", []), [True, 5])

    def test_equal_ports_capabilities_and_large_integers_are_one_value(self):
        client = self.serve("function(m) return rawequal(m[1], m[2]) end")
        for value in (wire.port_value(7), wire.capability_value(7), 2**63):
            self.assertIs(client.call("service", [value, value]), True)


class Scalars(ValuesTest):
    def test_uint64_takes_digits_or_bits_and_is_an_integer_where_one_fits(self):
        self.assert_prints("""
            local most = iso.uint64("18446744073709551615")
            print(most, most.bits, most == iso.uint64(-1), math.type(iso.uint64("5")))
        """, "18446744073709551615\t-1\ttrue\tinteger")

    def test_uint64_refuses_anything_but_digits_in_range(self):
        for text in ("18446744073709551616", "-1", "", "1x", " 1"):
            self.assert_raises(f'iso.uint64("{text}")', "invalid", "iso.uint64")

    def test_an_ext_has_a_type_and_data(self):
        self.assert_prints("""
            local ext = iso.ext(-1, "abcd")
            print(ext.type, ext.data, ext == iso.ext(-1, iso.bytes("abcd")), ext == iso.ext(3, "abcd"))
        """, "-1\tabcd\ttrue\tfalse")

    def test_an_ext_cannot_pass_for_a_port_or_a_capability(self):
        self.assert_raises('iso.ext(1, "12345678")', "invalid", "is a port")
        self.assert_raises('iso.ext(2, "12345678")', "invalid", "is a capability")

    def test_an_error_value_prints_and_concatenates_as_code_and_message(self):
        text = "invalid: iso.bytes: argument 1 must be a string or bytes, not 1.5"
        self.assert_prints('local _, e = pcall(iso.bytes, 1.5) print(e) print("<" .. e .. ">")',
                           text, f"<{text}>")

    def test_the_metatables_of_built_in_values_are_out_of_reach(self):
        self.assert_prints("""
            local _, problem = pcall(iso.bytes)
            print(getmetatable(iso.null), getmetatable(iso.bytes("")), getmetatable(problem))
        """, "null\tbytes\terror")


class Json(ValuesTest):
    def test_json_uses_the_mapping_of_the_command_line(self):
        text = ('[1,1.0,-0.0,18446744073709551615,"a\\u0000é",null,[],{},{"$bin":"/w=="},{"$port":7},'
                '{"$capability":8},{"$ext":[5,"AA=="]},{"$float":"inf"},{"$map":[[1,2]]},'
                '{"$map":[["k",1],["k",2]]}]')
        self.assert_prints(f"print(iso.json.encode(iso.json.decode([==[{text}]==])))", text)

    def test_json_is_also_a_module(self):
        self.assert_prints('print(require "isoport.json" == iso.json, iso.json.decode("null"))', "true\tnil")

    def test_large_bytes_are_written_out(self):
        self.assert_prints("""
            local large = iso.bytes(("abc"):rep(50000))
            print(iso.json.decode(iso.json.encode(large)) == large)
        """, "true")

    def test_json_as_people_save_it_reads_like_clean_json(self):
        self.assert_prints(r'print(iso.json.decode("\u{feff}{\r\n  \"a\": 1\r\n}\r\n").a)', "1")

    def test_broken_json_is_refused_with_its_line_and_column(self):
        self.assert_raises(r'iso.json.decode("[1,\n  oops]")', "invalid", "iso.json.decode",
                           "line 2", "column 3")

    def test_json_must_hold_exactly_one_value(self):
        self.assert_raises('iso.json.decode(" ")', "invalid", "no value")
        self.assert_raises('iso.json.decode("1 2")', "invalid", "column 3")

    def test_what_cannot_be_sent_cannot_be_encoded(self):
        self.assert_raises("iso.json.encode({f = print})", "invalid", "iso.json.encode", "a function at f")
