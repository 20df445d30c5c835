#include "tests/unit/delivery/cases.h"
#include "tests/unit/runner.h"

int main(void) {
    return run_suite("delivery",
                     (TCase *[]){admission_tests(), call_tests(), closing_tests(), journal_tests(),
                                 mailbox_tests(), mailbox_model_tests(), name_tests(), port_tests(), NULL});
}
