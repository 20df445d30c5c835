/* The tests of daemon/dispatch and daemon/topic. Each file gives one test case to main.c. */
#pragma once

#include "tests/unit/dispatch/members.h"

TCase *name_transfer_tests(void);
TCase *pattern_index_tests(void);
TCase *pool_model_tests(void);
TCase *pool_thread_tests(void);
TCase *pool_tests(void);
TCase *provider_tests(void);
TCase *registration_tests(void);
TCase *snapshot_model_tests(void);
TCase *topic_tests(void);
