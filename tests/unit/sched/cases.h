/* The tests of daemon/sched and daemon/account. Each file gives one test case to main.c. */
#pragma once

#include "tests/unit/support.h"

TCase *account_tests(void);
TCase *holder_tests(void);
TCase *scheduler_tests(void);
TCase *timer_tests(void);
TCase *trim_tests(void);
