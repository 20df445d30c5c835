/* UTF-8, units, faults, socket paths and buffers. */
#include "proto/socket_path.h"
#include "proto/units.h"
#include "proto/utf8.h"
#include "tests/unit/proto_tests.h"

START_TEST(utf8_takes_the_edges_of_each_range) {
    static const struct {
        const char *text;
        uint32_t code_point;
    } cases[] = {{"\x7f", 0x7f},
                 {"\xc2\x80", 0x80},
                 {"\xdf\xbf", 0x7ff},
                 {"\xe0\xa0\x80", 0x800},
                 {"\xed\x9f\xbf", 0xd7ff},
                 {"\xee\x80\x80", 0xe000},
                 {"\xef\xbf\xbf", 0xffff},
                 {"\xf0\x90\x80\x80", 0x10000},
                 {"\xf4\x8f\xbf\xbf", 0x10ffff}};
    for (size_t index = 0; index < COUNT(cases); index++) {
        size_t size = strlen(cases[index].text);
        uint32_t code_point = 0;
        ck_assert_uint_eq(utf8_decode(cases[index].text, size, &code_point), size);
        ck_assert_uint_eq(code_point, cases[index].code_point);
        ck_assert_uint_eq(utf8_decode(cases[index].text, size - 1, &code_point), 0);
    }
}
END_TEST

START_TEST(malformed_utf8_is_found_at_any_offset) {
    static const char *const malformed[] = {
        "\x80",         "\xc1\xbf",         "\xe0\x9f\xbf",         "\xf0\x8f\xbf\xbf", "\xed\xa0\x80",
        "\xed\xbf\xbf", "\xf4\x90\x80\x80", "\xf8\x88\x80\x80\x80", "\xe2\x82",         "\xff"};
    for (size_t index = 0; index < COUNT(malformed); index++)
        for (size_t offset = 0; offset < 18; offset++) {
            scoped_buffer text = {0};
            append_repeated(&text, "a", offset);
            buffer_append_text(&text, malformed[index]);
            buffer_append_text(&text, "and plain text");
            ck_assert_uint_eq(utf8_valid_prefix(text.data, text.size), offset);
        }
}
END_TEST

START_TEST(escaping_spells_out_controls_and_bad_bytes_but_those_kept) {
    scoped_buffer out = {0};
    utf8_escape(&out, BYTES("é\t\n\r\0\x1b\x7f\xc2\x9b\xe2\x80\xa8\xff"), "");
    ck_assert_str_eq(text_of(&out), "é\\t\\n\\x0d\\x00\\x1b\\x7f\\u009b\\u2028\\xff");
    out.size = 0;
    utf8_escape(&out, BYTES("\t\n\0"), "\t");
    ck_assert_str_eq(text_of(&out), "\t\\n\\x00");
}
END_TEST

typedef int parse_function(const char *text, uint64_t *number, struct fault *fault);

START_TEST(units_are_read_as_people_write_them) {
    static const struct {
        parse_function *parse;
        const char *text;
        uint64_t number;
    } cases[] = {
        {units_parse_size, "4096", 4096},
        {units_parse_size, "7B", 7},
        {units_parse_size, "1.5KiB", 1536},
        {units_parse_size, "64MiB", 64 << 20},
        {units_parse_size, "8GiB", 8ULL << 30},
        {units_parse_duration, "250ms", 250},
        {units_parse_duration, "0.25s", 250},
        {units_parse_duration, "2m", 120000},
        {units_parse_duration, "1h", 3600000},
        {units_parse_duration, "7d", 604800000},
        {units_parse_duration, "0", 0},
        {units_parse_count, "1000000", 1000000},
        {units_parse_size, "4GiB", 1ULL << 32},
        {units_parse_size, "4096GiB", 1ULL << 42},
        {units_parse_size, "1.50000000000000000GiB", 3ULL << 29}, /* its digits times its unit pass 2^64 */
        {units_parse_size, "0.00000762939453125GiB", 8192},
    };
    for (size_t index = 0; index < COUNT(cases); index++) {
        struct fault fault;
        uint64_t number = 1;
        ck_assert_msg(cases[index].parse(cases[index].text, &number, &fault) == 0, "%s", fault.text);
        ck_assert_uint_eq(number, cases[index].number);
    }
}
END_TEST

START_TEST(a_doubtful_quantity_is_refused_and_quoted) {
    static const struct {
        parse_function *parse;
        const char *text;
    } cases[] = {
        {units_parse_size, ""},
        {units_parse_size, "64MB"},
        {units_parse_size, "0.5"},
        {units_parse_size, "-1"},
        {units_parse_size, "1.KiB"},
        {units_parse_size, "99999999999GiB"},
        {units_parse_duration, "5"},
        {units_parse_duration, "1,5s"},
        {units_parse_duration, "0.5ms"},
        {units_parse_duration, "0x"},
        {units_parse_size, "17179869184GiB"},
        /* 2^64 */ {units_parse_size, "4096.5GiB"},
        {units_parse_size, "0.00000762939453126GiB"},
        {units_parse_count, "1e3"},
        {units_parse_count, "18446744073709551617"},
    };
    for (size_t index = 0; index < COUNT(cases); index++) {
        struct fault fault;
        uint64_t number;
        ck_assert_msg(cases[index].parse(cases[index].text, &number, &fault) == ISO_E_INVALID, "%s",
                      cases[index].text);
        assert_contains(fault.text, cases[index].text);
    }
}
END_TEST

START_TEST(a_fault_that_is_cut_short_is_still_utf8) {
    scoped_buffer text = {0};
    struct fault fault;
    append_repeated(&text, "é", sizeof fault.text);
    ck_assert_int_eq(fault_set(&fault, ISO_E_FULL, "%s", text_of(&text)), ISO_E_FULL);
    ck_assert_uint_eq(strlen(fault.text), sizeof fault.text - 1);
    ck_assert(utf8_is_valid(fault.text, strlen(fault.text)));
}
END_TEST

START_TEST(error_names_map_back_and_an_unknown_one_is_failed) {
    for (int code = ISO_E_NOT_FOUND; code >= ISO_E_UNREACHABLE; code--)
        ck_assert_int_eq(error_from_name(error_name(code), strlen(error_name(code))), code);
    ck_assert_int_eq(error_from_name(BYTES("ful")), ISO_E_FAILED);
    ck_assert_str_eq(error_name(-1000), "unknown");
}
END_TEST

START_TEST(a_socket_path_holds_107_bytes) {
    scoped_buffer path = {0};
    struct sockaddr_un address;
    struct fault fault;
    ck_assert_int_eq(socket_address(&address, "", &fault), ISO_E_INVALID);
    append_repeated(&path, "s", 107);
    ck_assert_int_eq(socket_address(&address, text_of(&path), &fault), 0);
    ck_assert_str_eq(address.sun_path, text_of(&path));
    buffer_append_text(&path, "s");
    ck_assert_int_eq(socket_address(&address, text_of(&path), &fault), ISO_E_INVALID);
    assert_contains(fault.text, "too long");
}
END_TEST

START_TEST(a_buffer_remembers_a_failure_until_it_is_truncated) {
    scoped_buffer buffer = {0};
    buffer_append_text(&buffer, "abc");
    ck_assert(!buffer_reserve(&buffer, SIZE_MAX));
    buffer_append_text(&buffer, "def");
    ck_assert(buffer.failed);
    buffer_truncate(&buffer, 3);
    buffer_consume(&buffer, 1);
    ck_assert(!buffer.failed);
    ck_assert_str_eq(text_of(&buffer), "bc");
}
END_TEST

TCase *text_tests(void) {
    TCase *tests = tcase_create("text");
    tcase_add_test(tests, utf8_takes_the_edges_of_each_range);
    tcase_add_test(tests, malformed_utf8_is_found_at_any_offset);
    tcase_add_test(tests, escaping_spells_out_controls_and_bad_bytes_but_those_kept);
    tcase_add_test(tests, units_are_read_as_people_write_them);
    tcase_add_test(tests, a_doubtful_quantity_is_refused_and_quoted);
    tcase_add_test(tests, a_fault_that_is_cut_short_is_still_utf8);
    tcase_add_test(tests, error_names_map_back_and_an_unknown_one_is_failed);
    tcase_add_test(tests, a_socket_path_holds_107_bytes);
    tcase_add_test(tests, a_buffer_remembers_a_failure_until_it_is_truncated);
    return tests;
}
