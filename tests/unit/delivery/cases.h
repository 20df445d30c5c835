/* The tests of daemon/actor and daemon/delivery. Each file gives one test case to main.c. */
#pragma once

#include "tests/unit/delivery/fixture.h"

TCase *admission_tests(void);
TCase *call_tests(void);
TCase *closing_tests(void);
TCase *journal_tests(void);
TCase *mailbox_tests(void);
TCase *mailbox_model_tests(void);
TCase *name_tests(void);
TCase *port_tests(void);
