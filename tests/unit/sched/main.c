#include "tests/unit/runner.h"
#include "tests/unit/sched/cases.h"

int main(void) {
    return run_suite("sched", (TCase *[]){account_tests(), holder_tests(), scheduler_tests(), timer_tests(),
                                          trim_tests(), NULL});
}
