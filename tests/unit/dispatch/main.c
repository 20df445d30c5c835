#include "tests/unit/dispatch/cases.h"
#include "tests/unit/runner.h"

int main(void) {
    return run_suite("dispatch",
                     (TCase *[]){name_transfer_tests(), pattern_index_tests(), pool_model_tests(),
                                 pool_thread_tests(), pool_tests(), provider_tests(), registration_tests(),
                                 snapshot_model_tests(), topic_tests(), NULL});
}
