#include "daemon/isolate/memory.h"

#include <inttypes.h>

/* The ledger is shared by all threads, so memory is booked in it a step ahead. */
static size_t step_for(size_t used) {
    return 2048 + used / 16;
}

static bool passes_own_limit(struct isolate *isolate, size_t size) {
    return size > isolate->memory_limit - relaxed_load(&isolate->memory);
}

bool quota_book_more(struct isolate *isolate, size_t needed) {
    struct ledger *ledger = &isolate->handler.broker->ledger;
    if (passes_own_limit(isolate, needed))
        return false;
    size_t used = relaxed_load(&isolate->memory) + needed, booked = used + step_for(used);
    if (booked > isolate->memory_limit)
        booked = isolate->memory_limit;
    if (!ledger_has_room(ledger, booked - isolate->memory_booked))
        return false;
    ledger_charge(ledger, booked - isolate->memory_booked);
    isolate->memory_booked = booked;
    return true;
}

void quota_explain(struct isolate *isolate, size_t size, struct fault *fault) {
    struct broker *broker = isolate->handler.broker;
    if (passes_own_limit(isolate, size))
        fault_format(fault, ISO_E_LIMIT, "the isolate passed its memory limit (isolate_memory, %zu bytes)",
                     isolate->memory_limit);
    else
        (void)ledger_refuse(&broker->ledger, fault);
}

void quota_settle(struct isolate *isolate) {
    size_t used = relaxed_load(&isolate->memory), booked = used + step_for(used);
    if (isolate->memory_booked <= booked + step_for(used) + 32768)
        return;
    ledger_refund(&isolate->handler.broker->ledger, isolate->memory_booked - booked);
    isolate->memory_booked = booked;
}
