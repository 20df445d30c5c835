#include "tests/unit/dispatch/members.h"

struct exchange exchange;

void dispatch_setup(void) {
    fixture_setup();
    require(exchange_open(&exchange, &broker, &fault) == 0);
}

void dispatch_teardown(void) {
    end_all_actors();
    exchange_close(&exchange);
    fixture_teardown();
    exchange_deinit(&exchange);
}
