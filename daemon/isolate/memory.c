#include "daemon/isolate/memory.h"

#include <inttypes.h>

/* The account is shared by all threads, so memory is booked in it a step ahead. */
static size_t step_for(size_t used) {
    return 2048 + used / 16;
}

static bool passes_own_limit(struct isolate *isolate, size_t size) {
    return size > isolate->memory_limit - relaxed_load(&isolate->memory);
}

bool isolate_memory_reserve(struct isolate *isolate, size_t needed) {
    struct account *account = &isolate->actor.broker->account;
    if (passes_own_limit(isolate, needed))
        return false;
    size_t used = relaxed_load(&isolate->memory) + needed, booked = used + step_for(used);
    if (booked > isolate->memory_limit)
        booked = isolate->memory_limit;
    if (!account_has_room(account, booked - isolate->memory_reserved))
        return false;
    account_charge(account, booked - isolate->memory_reserved);
    isolate->memory_reserved = booked;
    return true;
}

void isolate_memory_explain_limit(struct isolate *isolate, size_t size, struct fault *fault) {
    struct broker *broker = isolate->actor.broker;
    if (passes_own_limit(isolate, size))
        fault_format(fault, ISO_E_LIMIT, "the isolate passed its memory limit (isolate_memory, %zu bytes)",
                     isolate->memory_limit);
    else
        (void)account_refuse(&broker->account, fault);
}

void isolate_memory_trim_reserve(struct isolate *isolate) {
    size_t used = relaxed_load(&isolate->memory), booked = used + step_for(used);
    if (isolate->memory_reserved <= booked + step_for(used) + 32768)
        return;
    account_refund(&isolate->actor.broker->account, isolate->memory_reserved - booked);
    isolate->memory_reserved = booked;
}
