#include "tests/unit/base/cases.h"
#include "tests/unit/runner.h"

int main(void) {
    return run_suite("base", (TCase *[]){container_tests(), redact_tests(), thread_tests(), NULL});
}
