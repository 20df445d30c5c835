#include "daemon/isolate/memory.h"

/* All threads share the accounts, so an isolate reserves a little more there than it needs. */
static size_t slack_for(size_t used) {
    return 2048 + used / 16;
}

static bool passes_own_limit(struct isolate *isolate, size_t size) {
    return size > isolate->memory_limit - relaxed_load(&isolate->memory);
}

bool isolate_memory_reserve(struct isolate *isolate, size_t needed) {
    struct account *account = isolate->actor.account;
    if (passes_own_limit(isolate, needed))
        return false;
    size_t used = relaxed_load(&isolate->memory) + needed, reserved = used + slack_for(used);
    if (reserved > isolate->memory_limit)
        reserved = isolate->memory_limit;
    if (!account_has_room(account, reserved - isolate->memory_reserved))
        return false;
    account_charge(account, reserved - isolate->memory_reserved);
    isolate->memory_reserved = reserved;
    return true;
}

void isolate_memory_explain_limit(struct isolate *isolate, size_t size, struct fault *fault) {
    if (passes_own_limit(isolate, size))
        fault_format(fault, ISO_E_LIMIT, "the isolate passed its memory limit (isolate_memory, %zu bytes)",
                     isolate->memory_limit);
    else
        (void)account_refuse(isolate->actor.account, fault);
}

void isolate_memory_trim_reserve(struct isolate *isolate) {
    size_t used = relaxed_load(&isolate->memory), reserved = used + slack_for(used);
    if (isolate->memory_reserved <= reserved + slack_for(used) + 32768)
        return;
    account_refund(isolate->actor.account, isolate->memory_reserved - reserved);
    isolate->memory_reserved = reserved;
}
