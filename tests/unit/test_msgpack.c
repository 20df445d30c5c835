/* The reader, the validator and frames. */
#include "proto/frame.h"
#include "proto/validate.h"
#include "tests/unit/proto_tests.h"
#include "tests/unit/random_value.h"
#include "tests/unit/second_opinion.h"

#include <stdlib.h>

static int validate_hex(const char *hex, struct fault *fault) {
    scoped_buffer message = {0};
    buffer_reserve(&message, 1);
    append_hex(&message, hex);
    return validate_message(message.data, message.size, fault);
}

/* `number` is the value's bits, or else the token's size. */
static const struct encoding {
    const char *hex;
    enum token_type type;
    uint64_t number;
} encodings[] = {
    {"c0", TOKEN_NIL, 0},
    {"c2", TOKEN_BOOL, 0},
    {"c3", TOKEN_BOOL, 1},
    {"7f", TOKEN_UINT, 127},
    {"cc ff", TOKEN_UINT, 255},
    {"cd 0102", TOKEN_UINT, 0x102},
    {"ce 81020304", TOKEN_UINT, 0x81020304},
    {"cf ffffffffffffffff", TOKEN_UINT, UINT64_MAX},
    {"d0 7f", TOKEN_UINT, 127},
    {"d3 0000000000000000", TOKEN_UINT, 0},
    {"e0", TOKEN_NEGATIVE, -32},
    {"d0 80", TOKEN_NEGATIVE, -128},
    {"d1 8000", TOKEN_NEGATIVE, INT16_MIN},
    {"d2 fffffffe", TOKEN_NEGATIVE, -2},
    {"d3 8000000000000000", TOKEN_NEGATIVE, INT64_MIN},
    {"ca 3fc00000", TOKEN_FLOAT, 0x3ff8000000000000},
    {"cb 8000000000000000", TOKEN_FLOAT, 0x8000000000000000},
    {"a2 6869", TOKEN_STR, 2},
    {"d9 01 61", TOKEN_STR, 1},
    {"da 0001 61", TOKEN_STR, 1},
    {"db 00000001 61", TOKEN_STR, 1},
    {"c4 00", TOKEN_BIN, 0},
    {"c5 0001 ff", TOKEN_BIN, 1},
    {"c6 00000002 ffff", TOKEN_BIN, 2},
    {"d4 01 00", TOKEN_EXT, 1},
    {"d7 ff 0000000000000001", TOKEN_EXT, 8},
    {"d8 5f 00000000000000000000000000000000", TOKEN_EXT, 16},
    {"c8 0001 02 00", TOKEN_EXT, 1},
    {"d7 01 0000000000000102", TOKEN_PORT, 0x102},
    {"c9 00000008 01 0000000000000007", TOKEN_PORT, 7},
    {"c7 08 02 ff00000000000000", TOKEN_CAPABILITY, 0xff00000000000000},
    {"92 91 c0 80", TOKEN_ARRAY, 2},
    {"dc 0001 c0", TOKEN_ARRAY, 1},
    {"dd 00000000", TOKEN_ARRAY, 0},
    {"81 01 92 02 03", TOKEN_MAP, 1},
    {"de 0001 c0 c0", TOKEN_MAP, 1},
    {"df 00000002 01 02 03 04", TOKEN_MAP, 2},
};

static uint64_t number_of(const struct token *token) {
    bool sized = token->type == TOKEN_STR || token->type == TOKEN_BIN || token->type == TOKEN_EXT ||
                 token->type == TOKEN_ARRAY || token->type == TOKEN_MAP;
    return sized ? token->size : token->type == TOKEN_BOOL ? token->boolean : token->uint;
}

START_TEST(every_encoding_is_read_skipped_and_valid) {
    for (const struct encoding *encoding = encodings; encoding < encodings + COUNT(encodings); encoding++) {
        scoped_buffer bytes = {0};
        struct token token;
        struct fault fault;
        append_hex(&bytes, encoding->hex);
        append_hex(&bytes, "c0");
        struct reader reader = reader_of(bytes.data, bytes.size), skipper = reader;
        ck_assert_msg(reader_expect(&reader, &token, encoding->type), "%s", encoding->hex);
        ck_assert_msg(number_of(&token) == encoding->number, "%s", encoding->hex);
        ck_assert_msg(reader_skip(&skipper) && reader_left(&skipper) == 1, "%s", encoding->hex);
        ck_assert_msg(validate_hex(encoding->hex, &fault) == 0, "%s: %s", encoding->hex, fault.text);
    }
}
END_TEST

START_TEST(a_value_cut_at_any_byte_is_refused) {
    for (size_t index = 0; index < COUNT(encodings); index++) {
        scoped_buffer bytes = {0};
        append_hex(&bytes, encodings[index].hex);
        for (size_t size = 1; size < bytes.size; size++) {
            /* A block of the exact size lets the address sanitizer see a read past the end. */
            void *cut = malloc(size);
            if (!cut)
                abort();
            memcpy(cut, bytes.data, size);
            struct fault fault;
            struct reader reader = reader_of(cut, size);
            bool skipped = reader_skip(&reader);
            int result = validate_message(cut, size, &fault);
            free(cut);
            ck_assert_msg(!skipped && result == ISO_E_INVALID, "%zu bytes of %s", size, encodings[index].hex);
            assert_contains(fault.text, "cut short");
        }
    }
}
END_TEST

START_TEST(a_bad_message_is_refused_with_its_cause_and_offset) {
    static const char *const cases[][2] = {
        {"", "cut short at byte 0"},
        {"dd ffffffff", "cut short at byte 5"},
        {"df 80000000", "cut short at byte 5"},
        {"db ffffffff 61", "cut short at byte 0"},
        {"92 01 c1", "not msgpack at byte 2"},
        {"91 01 02 03", "ends at byte 2, but 2 more"},
        {"81 a1 ff 01", "at byte 1 of the message is not UTF-8"},
        {"91 d4 60 00", "ext type 96, at byte 1"},
        {"d4 7f 00", "ext type 127"},
    };
    for (size_t index = 0; index < COUNT(cases); index++) {
        struct fault fault;
        ck_assert_int_eq(validate_hex(cases[index][0], &fault), ISO_E_INVALID);
        assert_contains(fault.text, cases[index][1]);
    }
}
END_TEST

START_TEST(a_message_nests_thirty_containers_and_no_more) {
    scoped_buffer hex = {0};
    struct fault fault;
    append_repeated(&hex, "92 90 81 c0 ", 15);
    buffer_append_text(&hex, "c0");
    ck_assert_int_eq(validate_hex(text_of(&hex), &fault), 0);
    hex.data[hex.size - 2] = '9';
    ck_assert_int_eq(validate_hex(text_of(&hex), &fault), ISO_E_INVALID);
    assert_contains(fault.text, "too deep at byte 60");
}
END_TEST

START_TEST(a_random_message_is_valid_and_a_damaged_one_is_judged_as_msgpack_c_judges_it) {
    scoped_buffer message = {0};
    uint64_t state = 0x7a11da7e;
    int refused = 0, rounds = 2000;
    for (int round = 0; round < rounds; round++, message.size = 0) {
        struct fault fault;
        write_random_value(&message, &state, 2);
        if (validate_message(message.data, message.size, &fault) ||
            second_opinion(message.data, message.size) != OPINION_VALID)
            ck_abort_msg("round %d is not read as it was written", round);
        size_t at = next_random(&state) % message.size;
        message.data[at] = (uint8_t)next_random(&state);
        bool is_refused = validate_message(message.data, message.size, &fault);
        if (second_opinion(message.data, message.size) != (is_refused ? OPINION_INVALID : OPINION_VALID))
            ck_abort_msg("round %d: %s", round, is_refused ? fault.text : "accepted");
        refused += is_refused;
    }
    ck_assert_int_gt(refused, 100);
    ck_assert_int_lt(refused, rounds - 100);
}
END_TEST

START_TEST(skipping_takes_any_depth) {
    scoped_buffer bytes = {0};
    append_repeated(&bytes, "\x91", 1000000);
    append_hex(&bytes, "01 02");
    struct reader reader = reader_of(bytes.data, bytes.size);
    ck_assert(reader_skip(&reader));
    ck_assert_uint_eq(reader_left(&reader), 1);
}
END_TEST

START_TEST(a_frame_has_its_length_then_its_kind_and_id) {
    scoped_buffer out = {0};
    scoped_buffer wanted = {0};
    append_hex(&out, "ff");
    size_t start = frame_begin(&out, FRAME_POST, 300);
    write_port(&out, 7);
    write_text(&out, NULL);
    frame_end(&out, start, 0x100);
    append_hex(&wanted, "ff 00000110 95 03 cd012c d7010000000000000007 c0");
    ck_assert_uint_eq(out.size, wanted.size);
    ck_assert_mem_eq(out.data, wanted.data, wanted.size);
    ck_assert_uint_eq(frame_length(out.data + start), 0x110);
}
END_TEST

TCase *msgpack_tests(void) {
    TCase *tests = tcase_create("msgpack");
    tcase_add_test(tests, every_encoding_is_read_skipped_and_valid);
    tcase_add_test(tests, a_value_cut_at_any_byte_is_refused);
    tcase_add_test(tests, a_bad_message_is_refused_with_its_cause_and_offset);
    tcase_add_test(tests, a_message_nests_thirty_containers_and_no_more);
    tcase_add_test(tests, a_random_message_is_valid_and_a_damaged_one_is_judged_as_msgpack_c_judges_it);
    tcase_add_test(tests, skipping_takes_any_depth);
    tcase_add_test(tests, a_frame_has_its_length_then_its_kind_and_id);
    return tests;
}
