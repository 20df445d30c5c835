/* The tests of daemon/base. Each file gives one test case to main.c. */
#pragma once

#include "tests/unit/support.h"

TCase *container_tests(void);
TCase *redact_tests(void);
TCase *thread_tests(void);
