#include "proto/json.h"
#include "tests/unit/proto_tests.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>

static void assert_reads_as(const char *json, const char *hex) {
    scoped_buffer message = {0};
    scoped_buffer wanted = {0};
    struct fault fault;
    append_hex(&wanted, hex);
    ck_assert_msg(json_to_message(&message, json, strlen(json), &fault) == 0, "%s: %s", json, fault.text);
    ck_assert_msg(message.size == wanted.size, "%s gives %zu bytes, not %s", json, message.size, hex);
    ck_assert_mem_eq(message.data, wanted.data, wanted.size);
}

static void assert_prints_as(const char *hex, const char *json) {
    scoped_buffer message = {0};
    scoped_buffer text = {0};
    struct fault fault;
    append_hex(&message, hex);
    ck_assert_msg(json_from_message(&text, message.data, message.size, &fault) == 0, "%s: %s", hex,
                  fault.text);
    ck_assert_str_eq(text_of(&text), json);
}

static void assert_becomes(const char *json, const char *printed) {
    scoped_buffer message = {0};
    scoped_buffer text = {0};
    struct fault fault;
    ck_assert_msg(json_to_message(&message, json, strlen(json), &fault) == 0, "%.200s: %s", json, fault.text);
    ck_assert_int_eq(json_from_message(&text, message.data, message.size, &fault), 0);
    ck_assert_msg(strcmp(text_of(&text), printed) == 0, "%.200s became %.200s", json, text_of(&text));
}

static void assert_refused(const char *json, size_t size, const char *place, const char *cause) {
    scoped_buffer out = {0};
    struct fault fault;
    buffer_append_text(&out, "kept");
    ck_assert_msg(json_to_message(&out, json, size, &fault) == ISO_E_INVALID, "took %.200s", json);
    assert_contains(fault.text, place);
    assert_contains(fault.text, cause);
    ck_assert_str_eq(text_of(&out), "kept");
}

START_TEST(each_kind_of_value_maps_both_ways) {
    static const char *const pairs[][2] = {
        {"null", "c0"},
        {"[true,false]", "92 c3 c2"},
        {"-1", "ff"},
        {"9007199254740991", "cf 001fffffffffffff"},
        {"9007199254740993", "cf 0020000000000001"},
        {"18446744073709551615", "cf ffffffffffffffff"},
        {"-9223372036854775808", "d3 8000000000000000"},
        {"1.0", "cb 3ff0000000000000"},
        {"-0.0", "cb 8000000000000000"},
        {"0.1", "cb 3fb999999999999a"},
        {"0.30000000000000004", "cb 3fd3333333333334"},
        {"5e-324", "cb 0000000000000001"},
        {"1.7976931348623157e+308", "cb 7fefffffffffffff"},
        {"\"\"", "a0"},
        {"\"a\\u0000b\"", "a3 61 00 62"},
        {"\"\\\"\\\\\\b\\f\\n\\r\\t/\"", "a8 22 5c 08 0c 0a 0d 09 2f"},
        {"\"é€😀\"", "a9 c3a9 e282ac f09f9880"},
        {"[[],{}]", "92 90 80"},
        {"{\"b\":1,\"a\":[null]}", "82 a162 01 a161 91 c0"},
        {"{\"$port\":123}", "d7 01 000000000000007b"},
        {"{\"$capability\":18446744073709551615}", "d7 02 ffffffffffffffff"},
        {"{\"$bin\":\"\"}", "c4 00"},
        {"{\"$bin\":\"/w==\"}", "c4 01 ff"},
        {"{\"$bin\":\"+/8=\"}", "c4 02 fbff"},
        {"{\"$bin\":\"Zm9vYmFy\"}", "c4 06 666f6f626172"},
        {"{\"$ext\":[-128,\"AQ==\"]}", "d4 80 01"},
        {"{\"$ext\":[1,\"\"]}", "c7 00 01"},
        {"{\"$float\":\"nan\"}", "cb 7ff8000000000000"},
        {"{\"$float\":\"inf\"}", "cb 7ff0000000000000"},
        {"{\"$float\":\"-inf\"}", "cb fff0000000000000"},
        {"{\"$map\":[[1,2],[\"a\",3]]}", "82 01 02 a161 03"},
        {"{\"$map\":[[\"a\",1],[\"a\",2]]}", "82 a161 01 a161 02"},
        {"{\"$map\":[[\"$bin\",1]]}", "81 a42462696e 01"},
        {"{\"$bin\":1,\"a\":2}", "82 a42462696e 01 a161 02"},
        {"{\"a\":2,\"$bin\":1}", "82 a161 02 a42462696e 01"},
        {"{\"$ref\":1}", "81 a424726566 01"},
    };
    for (size_t index = 0; index < COUNT(pairs); index++) {
        assert_reads_as(pairs[index][0], pairs[index][1]);
        assert_prints_as(pairs[index][1], pairs[index][0]);
    }
}
END_TEST

START_TEST(other_spellings_give_the_same_value) {
    assert_becomes("\xef\xbb\xbf\r\n {\r\n\t\"a\" : [ 1 , 2 ]\r\n}\r\n\r\n", "{\"a\":[1,2]}");
    assert_becomes("[1e2,1E+2,100.00,-0,25e-1]", "[100.0,100.0,100.0,0,2.5]");
    assert_becomes("\"\\u00E9\\u20ac\\ud83d\\ude00\\/\"", "\"é€😀/\"");
    assert_becomes("{ \"\\u0024port\" : 7 }", "{\"$port\":7}");
    assert_becomes("[{\"$map\":[]},{\"$map\":[[\"a\",1]]}]", "[{},{\"a\":1}]");
    assert_prints_as("dc 0003 d0 05 ca 3fc00000 db 00000001 61", "[5,1.5,\"a\"]");
}
END_TEST

START_TEST(output_has_no_raw_control_character) {
    assert_prints_as("ac 1b 7f c29b e280a8 e280ae c2a0", "\"\\u001b\\u007f\\u009b\\u2028\\u202e\xc2\xa0\"");
}
END_TEST

START_TEST(broken_json_is_refused_with_its_cause_and_place) {
    static const struct {
        const char *json;
        size_t size;
        const char *place, *cause;
    } cases[] = {
        {BYTES(""), "line 1, column 1:", "the text ends"},
        {BYTES("[1,\r\n 2"), "line 2, column 3:", "the text ends"},
        {BYTES("{\"é😀\": oops}"), "line 1, column 8:", "oops is not a value"},
        {BYTES("\xef\xbb\xbf?"), "line 1, column 1:", "found '?'"},
        {BYTES("\xef\xbc\x9b"), "column 1:", "U+FF1B"},
        {BYTES("[1, // one\n2]"), "column 5:", "no comments"},
        {BYTES("1 /* one */"), "column 3:", "no comments"},
        {BYTES("[1,\n]"), "line 1, column 3:", "trailing comma"},
        {BYTES("{\"a\":1,}"), "column 7:", "trailing comma"},
        {BYTES("[,]"), "column 2:", "expected a value"},
        {BYTES("{'a':1}"), "column 2:", "single quote"},
        {BYTES("“a”"), "column 1:", "plain double quotes"},
        {BYTES("{a:1}"), "column 2:", "a key in double quotes"},
        {BYTES("{\"a\" 1}"), "column 6:", "expected ':'"},
        {BYTES("[1 2]"), "column 4:", "expected ',' or ']'"},
        {BYTES("[1}"), "column 3:", "expected ',' or ']'"},
        {BYTES("{} {}"), "column 4:", "nothing more"},
        {BYTES("1,5"), "column 2:", "the end of the value"},
        {BYTES("True"), "column 1:", "true, false and null"},
        {BYTES("NaN"), "column 1:", "{\"$float\":\"nan\"}"},
        {BYTES("[-Infinity]"), "column 2:", "{\"$float\":\"-inf\"}"},
        {BYTES("01"), "column 1:", "not a number"},
        {BYTES("1."), "column 1:", "not a number"},
        {BYTES(".5"), "column 1:", "not a number"},
        {BYTES("+1"), "column 1:", "not a number"},
        {BYTES("-"), "column 1:", "not a number"},
        {BYTES("1e+"), "column 1:", "not a number"},
        {BYTES("0x10"), "column 1:", "not a number"},
        {BYTES("18446744073709551616"), "column 1:", "out of range"},
        {BYTES("-9223372036854775809"), "column 1:", "out of range"},
        {BYTES("[-1e309]"), "column 2:", "out of range for a float"},
        {BYTES("[\"abc"), "column 2:", "not closed"},
        {BYTES("\"a\nb\""), "line 1, column 1:", "not closed on its line"},
        {BYTES("\"a\tb\""), "column 3:", "\\u0009"},
        {BYTES("\"C:\\dir\""), "column 4:", "unknown escape"},
        {BYTES("\"\\"), "column 2:", "unknown escape"},
        {BYTES("\"\\u12g4\""), "column 6:", "four hex digits"},
        {BYTES("\"\\ud800\""), "column 2:", "lone surrogate"},
        {BYTES("\"\\ud800\\u0041\""), "column 2:", "lone surrogate"},
        {BYTES("\"\\udc00\\udc00\""), "column 2:", "lone surrogate"},
        {BYTES("\"caf\xe9\""), "column 5:", "0xe9 is not UTF-8"},
        {BYTES("\"\xed\xa0\x80\""), "column 2:", "not UTF-8"},
        {BYTES("\xff\xfe[\0]\0"), "column 1:", "UTF-16"},
        {BYTES("\0[\0]"), "column 1:", "UTF-16"},
        {BYTES("t\0r\0u\0e\0"), "column 2:", "UTF-16"},
        {BYTES("{\"b\":1,\"a\":{\"b\":2},\n\"\\u0062\":3,\"a\":4}"),
         "line 2, column 1:", "\"b\" is repeated"},
        {BYTES("[{\"$port\":-1}]"), "column 2:", "$port takes"},
        {BYTES("{\"$capability\":1.0}"), "column 1:", "$capability takes"},
        {BYTES("{\"$bin\":\"abc\"}"), "column 1:", "base64"},
        {BYTES("{\"$bin\":\"a===\"}"), "column 1:", "base64"},
        {BYTES("{\"$bin\":\"a=b=\"}"), "column 1:", "base64"},
        {BYTES("{\"$ext\":[96,\"\"]}"), "column 1:", "-128 to 95"},
        {BYTES("{\"$ext\":[-129,\"\"]}"), "column 1:", "-128 to 95"},
        {BYTES("{\"$ext\":[1]}"), "column 1:", "$ext takes"},
        {BYTES("{\"$float\":1.5}"), "column 1:", "$float takes"},
        {BYTES("{\"$map\":[[1,2,3]]}"), "column 1:", "pairs"},
        {BYTES("{\"$map\":1}"), "column 1:", "pairs"},
    };
    for (size_t index = 0; index < COUNT(cases); index++)
        assert_refused(cases[index].json, cases[index].size, cases[index].place, cases[index].cause);
}
END_TEST

static const char *nested(struct buffer *out, const char *opener, size_t levels, const char *core,
                          const char *closer) {
    out->size = 0;
    append_repeated(out, opener, levels);
    buffer_append_text(out, core);
    append_repeated(out, closer, levels);
    return text_of(out);
}

START_TEST(depth_is_counted_in_message_levels) {
    static const char *const levels[][2] = {
        {"[", "]"}, {"{\"a\":", "}"}, {"{\"$map\":[[1,", "]]}"}, {"{\"$map\":", ",\"a\":1}"}};
    static const char *const containers[] = {"[]", "{}", "{\"$map\":[]}", "{\"$port\":1,\"a\":1}"};
    scoped_buffer buffer = {0};
    for (size_t kind = 0; kind < COUNT(levels); kind++) {
        const char *json = nested(&buffer, levels[kind][0], 30, "{\"$ext\":[5,\"\"]}", levels[kind][1]);
        assert_becomes(json, json);
        for (size_t index = 0; index < COUNT(containers); index++) {
            json = nested(&buffer, levels[kind][0], 30, containers[index], levels[kind][1]);
            assert_refused(json, buffer.size, "line 1", "too deep; a message may nest 30 levels");
        }
        json = nested(&buffer, levels[kind][0], 100000, "", "");
        assert_refused(json, buffer.size, kind ? "line 1" : "column 31:", "too deep");
    }
}
END_TEST

/* Comparing each key with each other one would take minutes here. */
START_TEST(a_repeated_key_is_found_among_very_many) {
    scoped_buffer json = {0};
    for (int index = 0; index < 100000; index++) {
        char member[32];
        snprintf(member, sizeof member, "%c\"k%06d\":0", index ? ',' : '{', index);
        buffer_append_text(&json, member);
    }
    buffer_append_text(&json, "}");
    assert_becomes(text_of(&json), text_of(&json));
    json.size--;
    buffer_append_text(&json, ",\n\"k054321\":1}");
    assert_refused(text_of(&json), json.size, "line 2, column 1:", "\"k054321\" is repeated");
    json.size = 0;
    for (int index = 0; index < 2000; index++)
        buffer_append_text(&json, index ? ",\"k\":0" : "{\"k\":0");
    assert_refused(text_of(&json), json.size, "line 1, column 8:", "\"k\" is repeated"); /* before its end */
}
END_TEST

START_TEST(a_malformed_message_is_not_printed) {
    scoped_buffer out = {0};
    struct fault fault;
    ck_assert_int_eq(json_from_message(&out, BYTES("\x92\x01"), &fault), ISO_E_INVALID);
    ck_assert_int_eq(json_from_message(&out, BYTES("\xa1\xff"), &fault), ISO_E_INVALID);
    ck_assert_uint_eq(out.size, 0);
}
END_TEST

/* local.mk compiles that locale, since a machine need have none with a decimal comma. */
START_TEST(floats_ignore_the_locale) {
    setenv("LOCPATH", "tests/unit/locales", 1);
    ck_assert_msg(setlocale(LC_NUMERIC, "comma"), "run this from the top of the build folder");
    unsetenv("LOCPATH");
    assert_reads_as("1.5", "cb 3ff8000000000000");
    assert_prints_as("cb 3ff8000000000000", "1.5");
    char text[8];
    snprintf(text, sizeof text, "%.1f", 1.5);
    ck_assert_str_eq(text, "1,5");
}
END_TEST

TCase *json_tests(void) {
    TCase *tests = tcase_create("json");
    tcase_add_test(tests, each_kind_of_value_maps_both_ways);
    tcase_add_test(tests, other_spellings_give_the_same_value);
    tcase_add_test(tests, output_has_no_raw_control_character);
    tcase_add_test(tests, broken_json_is_refused_with_its_cause_and_place);
    tcase_add_test(tests, depth_is_counted_in_message_levels);
    tcase_add_test(tests, a_repeated_key_is_found_among_very_many);
    tcase_add_test(tests, a_malformed_message_is_not_printed);
    tcase_add_test(tests, floats_ignore_the_locale);
    return tests;
}
