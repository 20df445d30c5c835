#include "proto/json.h"
#include "tests/unit/proto_tests.h"

/* Gives `text` in pieces, and then `endless` over and over, or `ending`. */
struct script {
    const char *text, *endless;
    size_t piece;
    int ending;
    size_t given;
};

static ssize_t next_piece(void *context, const char **text, struct fault *fault) {
    struct script *script = context;
    if (!*script->text && script->endless)
        script->text = script->endless;
    size_t size = strnlen(script->text, script->piece);
    *text = script->text;
    script->text += size;
    script->given += size;
    return size || !script->ending ? (ssize_t)size : fault_set(fault, script->ending, "the source broke");
}

/* Prints each value into `lines`, and gives the result that ended the stream. */
static int read_all(struct script *script, size_t limit, struct buffer *lines, struct fault *fault) {
    struct json_stream stream;
    scoped_buffer message = {0};
    int result;
    json_stream_init(&stream, next_piece, script, limit);
    for (; (result = json_stream_next(&stream, &message, fault)) > 0; message.size = 0) {
        json_from_message(lines, message.data, message.size, fault);
        buffer_append_text(lines, "\n");
    }
    json_stream_deinit(&stream);
    ck_assert_uint_eq(message.size, 0);
    return result;
}

START_TEST(values_and_places_are_the_same_wherever_the_input_is_split) {
    const char *text = "\xef\xbb\xbf{\r\n \"é\": [-1.5e3, true]\r\n}\r\n\r\n\xef\xbb\xbf"
                       "12 null\n\"\\ud83d\\ude00€\"{\"$bin\":\"AA==\"}[] 7\n[\"é\", ?]";
    for (size_t piece = 1; piece <= strlen(text); piece++) {
        scoped_buffer lines = {0};
        struct fault fault;
        ck_assert_int_eq(read_all(&(struct script){.text = text, .piece = piece}, 100, &lines, &fault),
                         ISO_E_INVALID);
        ck_assert_str_eq(text_of(&lines),
                         "{\"é\":[-1500.0,true]}\n12\nnull\n\"😀€\"\n{\"$bin\":\"AA==\"}\n[]\n7\n");
        assert_contains(fault.text, "line 7, column 7:");
    }
}
END_TEST

START_TEST(a_closed_value_is_given_without_asking_for_more) {
    scoped_buffer lines = {0};
    struct fault fault;
    struct script script = {.text = "1\n[2]", .piece = 100, .ending = ISO_E_FAILED};
    ck_assert_int_eq(read_all(&script, 100, &lines, &fault), ISO_E_FAILED);
    ck_assert_str_eq(text_of(&lines), "1\n[2]\n");
}
END_TEST

START_TEST(a_failing_source_cuts_no_value_short_and_keeps_its_own_error) {
    static const char *const beginnings[] = {"12", "[1,", "{\"a\"", "\"abc", "\"\xc3", "\"\\u12", "\xef\xbb"};
    for (size_t index = 0; index < COUNT(beginnings); index++) {
        scoped_buffer lines = {0};
        struct fault fault;
        struct script script = {.text = beginnings[index], .piece = 100, .ending = ISO_E_FAILED};
        ck_assert_int_eq(read_all(&script, 100, &lines, &fault), ISO_E_FAILED);
        ck_assert_str_eq(fault.text, "the source broke");
        ck_assert_uint_eq(lines.size, 0);
    }
}
END_TEST

START_TEST(an_endless_value_is_refused_soon_after_the_limit) {
    static const char *const values[][2] = {
        {"1\n \"", "abc"}, {"1\n [", "0,"}, {"1\n ", "999"}, {"1\n [", "{},"}};
    for (size_t index = 0; index < COUNT(values); index++) {
        scoped_buffer lines = {0};
        struct fault fault;
        struct script script = {.text = values[index][0], .endless = values[index][1], .piece = 100};
        ck_assert_int_eq(read_all(&script, 10000, &lines, &fault), ISO_E_TOO_LARGE);
        assert_contains(fault.text, "line 2, column 2 is too large: message_size is 10000 bytes");
        ck_assert_uint_lt(script.given, 60000);
    }
}
END_TEST

START_TEST(the_limit_applies_to_the_message_and_not_to_its_text) {
    scoped_buffer text = {0};
    buffer_append_text(&text, "{\"$bin\":");
    append_repeated(&text, " ", 100000);
    buffer_append_text(&text, "\"");
    append_repeated(&text, "AAAA", 10000);
    buffer_append_text(&text, "\"}");
    for (size_t limit = 30002; limit <= 30003; limit++) {
        scoped_buffer lines = {0};
        struct fault fault;
        struct script script = {.text = text_of(&text), .piece = 7};
        ck_assert_int_eq(read_all(&script, limit, &lines, &fault), limit == 30003 ? 0 : ISO_E_TOO_LARGE);
    }
}
END_TEST

TCase *json_stream_tests(void) {
    TCase *tests = tcase_create("json_stream");
    tcase_add_test(tests, values_and_places_are_the_same_wherever_the_input_is_split);
    tcase_add_test(tests, a_closed_value_is_given_without_asking_for_more);
    tcase_add_test(tests, a_failing_source_cuts_no_value_short_and_keeps_its_own_error);
    tcase_add_test(tests, an_endless_value_is_refused_soon_after_the_limit);
    tcase_add_test(tests, the_limit_applies_to_the_message_and_not_to_its_text);
    return tests;
}
