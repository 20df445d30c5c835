/* What the unit tests of all the daemon's layers share. */
#pragma once

#include <check.h>
#include <string.h>

/* Seeded tests. Each is a loop test whose index is the seed, so Check prints the seed after the test's name
 * even if the test crashes. */

enum { FIRST_SEED = 1, LAST_SEED = 8 };

#define tcase_add_seeded_test(tests, test) tcase_add_loop_test(tests, test, FIRST_SEED, LAST_SEED + 1)

void use_seed(int seed);
unsigned random_below(unsigned bound);

/* These are like ck_assert and ck_assert_str_eq, and also print the seed if there is one. They are for loops
 * and other threads, since Check's own macros write to a file each time that they pass. */
#define require(condition) ((condition) ? (void)0 : fail_at(__FILE__, __LINE__, "%s is false", #condition))
#define require_text(actual, expected) require_text_at(__FILE__, __LINE__, actual, expected)

_Noreturn void fail_at(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void require_text_at(const char *file, int line, const char *actual, const char *expected);

#define assert_contains(text, part) ck_assert_msg(strstr(text, part), "\"%s\" lacks \"%s\"", text, part)

/* Calls `function` in a child process, which must abort and print `expected` on standard error. */
void assert_aborts(void (*function)(void), const char *expected);

/* A record of what happened, for comparing with a string. A zeroed transcript is empty. */
struct transcript {
    char text[2048];
};

/* Appends an entry, after a space if it is not the first. What does not fit is cut off. */
void transcript_add(struct transcript *transcript, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
