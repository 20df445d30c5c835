/* Hiding port ids and capabilities in a text. */
#include "daemon/base/redact.h"
#include "tests/unit/base/cases.h"

static const struct {
    const char *text;
    size_t capacity;
    const char *redacted;
} examples[] = {
    {"port 1234567890 is closed", 64, "port # is closed"},
    {"123456789 bytes, 12345678901234567890", 64, "123456789 bytes, #"},
    {"", 64, ""},
    {"port 1234567890 is closed", 7, "port #"},
    {"port 1234567890 is closed", 6, "port "},
    {"at 12345", 6, "at 12"},
    {"caf\xc3\xa9", 5, "caf"},
    {"text", 1, ""},
};

START_TEST(long_numbers_are_hidden_and_the_text_is_cut_at_a_whole_character) {
    char out[64];
    redact(out, examples[_i].capacity, examples[_i].text);
    ck_assert_str_eq(out, examples[_i].redacted);
}
END_TEST

TCase *redact_tests(void) {
    TCase *tests = tcase_create("redact");
    tcase_add_loop_test(tests, long_numbers_are_hidden_and_the_text_is_cut_at_a_whole_character, 0,
                        sizeof examples / sizeof *examples);
    return tests;
}
