/* Hiding port ids, capabilities and folders in a text. */
#include "daemon/base/redact.h"
#include "tests/unit/base/cases.h"

#include <string.h>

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
    {"/srv/a.lua:3: port 1234567890", 64, "a.lua:3: port #"},
    {"no b.lua in /run/1234567890", 64, "no b.lua in ."},
};

START_TEST(long_numbers_are_hidden_and_the_text_is_cut_at_a_whole_character) {
    char out[64];
    redact(out, examples[_i].capacity, examples[_i].text, "/run/1234567890/main.lua");
    ck_assert_str_eq(out, examples[_i].redacted);
}
END_TEST

static const struct {
    const char *text, *script, *redacted;
} paths[] = {
    {"/srv/my app/a b.lua:12: no", NULL, "a b.lua:12: no"},
    {"...ong/fol:der/a.lua:1: /x/b.lua:2: no", NULL, "a.lua:1: b.lua:2: no"},
    {"stack traceback:\n\t/x/a.lua:1: in f\n\t/x/b.lua:2: in g", NULL,
     "stack traceback:\n\ta.lua:1: in f\n\tb.lua:2: in g"},
    {"no route /api/users: see /x/a.lua:7: no", NULL, "no route /api/users: see a.lua:7: no"},
    {"/var/log/x at 12:30:00, http://host/a:80: refused", NULL,
     "/var/log/x at 12:30:00, http://host/a:80: refused"},
    {"/x/a.lua:7:", NULL, "/x/a.lua:7:"},
    {"not in /srv/app, /srv/app/lib or /srv/apple", "/srv/app/a.lua", "not in ., ./lib or /srv/apple"},
    {"/a is no folder of it", "/a.lua", "/a is no folder of it"},
};

START_TEST(the_folders_of_scripts_are_hidden_and_other_paths_stay) {
    char text[128];
    size_t size = strlen(paths[_i].text);
    memcpy(text, paths[_i].text, size);
    text[redact_folders(text, size, paths[_i].script)] = '\0';
    ck_assert_str_eq(text, paths[_i].redacted);
}
END_TEST

TCase *redact_tests(void) {
    TCase *tests = tcase_create("redact");
    tcase_add_loop_test(tests, long_numbers_are_hidden_and_the_text_is_cut_at_a_whole_character, 0,
                        sizeof examples / sizeof *examples);
    tcase_add_loop_test(tests, the_folders_of_scripts_are_hidden_and_other_paths_stay, 0,
                        sizeof paths / sizeof *paths);
    return tests;
}
