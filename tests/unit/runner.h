/* The main of a Check program. */
#pragma once

#include <check.h>
#include <stdlib.h>

/* `cases` ends with NULL. Gives the exit status. */
static inline int run_suite(const char *name, TCase *const *cases) {
    Suite *suite = suite_create(name);
    for (; *cases; cases++) {
        tcase_set_timeout(*cases, 60);
        suite_add_tcase(suite, *cases);
    }
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
