/* Glob patterns, in both modes. */
#include "proto/glob_match.h"
#include "tests/unit/proto_tests.h"
#include "tests/unit/random_value.h"

START_TEST(a_star_matches_any_run_and_an_at_sign_only_if_allowed) {
    static const struct {
        const char *pattern, *text;
        bool matches, matches_excluding_at;
    } cases[] = {
        {"", "", true, true},
        {"", "a", false, false},
        {"*", "", true, true},
        {"**", "abc", true, true},
        {"abc", "abc", true, true},
        {"abc", "ab", false, false},
        {"ab", "abc", false, false},
        {"a?[c]", "abc", false, false},
        {"a?[c]", "a?[c]", true, true},
        {"sensor.*", "sensor.", true, true},
        {"*.log", "a.log.log", true, true},
        {"*.log", "a.log.old", false, false},
        {"ab*ba", "aba", false, false},
        {"*ab*ab", "ab", false, false},
        {"*", "db@east", true, false},
        {"db*", "db@east", true, false},
        {"*east", "db@east", true, false},
        {"d*a*t", "db@east", true, false},
        {"*@*", "db@east", true, true},
        {"*@east", "db@east", true, true},
        {"*@*", "db", false, false},
        {"*@*", "a@b@c", true, false},
    };
    for (size_t index = 0; index < COUNT(cases); index++) {
        const char *pattern = cases[index].pattern, *text = cases[index].text;
        ck_assert_msg(glob_match(pattern, text, strlen(text), GLOB_STAR_MATCHES_ALL) == cases[index].matches,
                      "\"%s\" against \"%s\"", pattern, text);
        ck_assert_msg(glob_match(pattern, text, strlen(text), GLOB_STAR_EXCLUDES_AT) ==
                          cases[index].matches_excluding_at,
                      "\"%s\" against \"%s\", excluding @", pattern, text);
    }
}
END_TEST

START_TEST(the_text_ends_at_its_size_and_not_at_a_nul) {
    ck_assert(glob_match("a*c", "abc@d", 3, GLOB_STAR_EXCLUDES_AT));
    ck_assert(!glob_match("abc", "abc", 2, GLOB_STAR_MATCHES_ALL));
    ck_assert(!glob_match("a", BYTES("a\0"), GLOB_STAR_MATCHES_ALL));
    ck_assert(glob_match("a*c", BYTES("a\0c"), GLOB_STAR_MATCHES_ALL));
}
END_TEST

/* A matcher that backtracks at every star would run into the test's time limit. */
START_TEST(many_stars_do_not_take_exponential_time) {
    scoped_buffer pattern = {0}, text = {0};
    append_repeated(&pattern, "*a", 100);
    buffer_append_text(&pattern, "*b");
    append_repeated(&text, "a", 255);
    ck_assert(!glob_match(text_of(&pattern), text_of(&text), text.size, GLOB_STAR_MATCHES_ALL));
    ck_assert(!glob_match(text_of(&pattern), text_of(&text), text.size, GLOB_STAR_EXCLUDES_AT));
}
END_TEST

static bool match_recursively(const char *pattern, const char *text, enum glob_mode mode) {
    if (*pattern != '*')
        return *pattern == *text && (!*text || match_recursively(pattern + 1, text + 1, mode));
    bool star_takes_next = *text && (*text != '@' || mode == GLOB_STAR_MATCHES_ALL);
    return match_recursively(pattern + 1, text, mode) ||
           (star_takes_next && match_recursively(pattern, text + 1, mode));
}

static void fill_randomly(char *out, size_t capacity, const char *alphabet, uint64_t *state) {
    size_t size = next_random(state) % capacity;
    for (size_t index = 0; index < size; index++)
        out[index] = alphabet[next_random(state) % strlen(alphabet)];
    out[size] = '\0';
}

START_TEST(random_patterns_agree_with_a_recursive_matcher) {
    enum { ROUNDS = 200000 };
    uint64_t state = 0x9e3779b97f4a7c15;
    size_t matches[2] = {0};
    for (int round = 0; round < ROUNDS; round++) {
        char pattern[9], text[11];
        fill_randomly(pattern, sizeof pattern, "aab@***", &state);
        fill_randomly(text, sizeof text, "aaabb@", &state);
        for (enum glob_mode mode = GLOB_STAR_MATCHES_ALL; mode <= GLOB_STAR_EXCLUDES_AT; mode++) {
            bool expected = match_recursively(pattern, text, mode);
            if (glob_match(pattern, text, strlen(text), mode) != expected)
                ck_abort_msg("\"%s\" against \"%s\" in mode %d should give %d", pattern, text, mode,
                             expected);
            matches[mode] += expected;
        }
    }
    /* The inputs must include many matches, and many on which the modes differ. */
    ck_assert_uint_gt(matches[GLOB_STAR_EXCLUDES_AT], ROUNDS / 50);
    ck_assert_uint_gt(matches[GLOB_STAR_MATCHES_ALL] - matches[GLOB_STAR_EXCLUDES_AT], ROUNDS / 50);
}
END_TEST

/* If two patterns of up to four bytes overlap, some text of up to six letters shows it. */
static bool some_text_matches_both(const char *first, const char *second) {
    for (unsigned code = 1; code < 1 << 7; code++) {
        char text[7] = "";
        for (unsigned bits = code, at = 0; bits > 1; bits >>= 1)
            text[at++] = "ab"[bits & 1];
        if (match_recursively(first, text, GLOB_STAR_MATCHES_ALL) &&
            match_recursively(second, text, GLOB_STAR_MATCHES_ALL))
            return true;
    }
    return false;
}

START_TEST(two_patterns_overlap_exactly_if_some_text_matches_both) {
    enum { ROUNDS = 5000 };
    uint64_t state = 0x9e3779b97f4a7c15;
    size_t overlaps = 0;
    for (int round = 0; round < ROUNDS; round++) {
        char first[5], second[5];
        fill_randomly(first, sizeof first, "ab*", &state);
        fill_randomly(second, sizeof second, "ab*", &state);
        bool expected = some_text_matches_both(first, second);
        if (glob_overlaps(first, second) != expected)
            ck_abort_msg("\"%s\" and \"%s\" should give %d", first, second, expected);
        overlaps += expected;
    }
    ck_assert(overlaps > ROUNDS / 5 && overlaps < ROUNDS - ROUNDS / 5);
}
END_TEST

TCase *glob_tests(void) {
    TCase *tests = tcase_create("glob");
    tcase_add_test(tests, a_star_matches_any_run_and_an_at_sign_only_if_allowed);
    tcase_add_test(tests, the_text_ends_at_its_size_and_not_at_a_nul);
    tcase_add_test(tests, many_stars_do_not_take_exponential_time);
    tcase_add_test(tests, random_patterns_agree_with_a_recursive_matcher);
    tcase_add_test(tests, two_patterns_overlap_exactly_if_some_text_matches_both);
    return tests;
}
