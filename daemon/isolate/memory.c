#include "daemon/isolate/memory.h"

/* All threads share the accounts, so an isolate reserves a little more there than it needs. */
static size_t slack_for(const struct isolate *isolate, size_t used) {
    return 2048 + (used - isolate->memory_shared) / 16;
}

static bool passes_own_limit(struct isolate *isolate, size_t size) {
    return size > isolate->memory_limit - relaxed_load(&isolate->memory);
}

bool isolate_memory_reserve(struct isolate *isolate, size_t needed) {
    struct account *account = isolate->actor.account;
    if (passes_own_limit(isolate, needed))
        return false;
    size_t used = relaxed_load(&isolate->memory) + needed, reserved = used + slack_for(isolate, used);
    if (reserved > isolate->memory_limit)
        reserved = isolate->memory_limit;
    if (!account_has_room(account, reserved - isolate->memory_reserved))
        return false;
    account_charge(account, reserved - isolate->memory_reserved);
    isolate->memory_reserved = reserved;
    return true;
}

void isolate_memory_share(struct isolate *isolate, size_t size, size_t part) {
    isolate->memory_shared += size;
    account_refund(&isolate->actor.broker->account, size);
    quota_refund(isolate->actor.account, size - part);
}

void isolate_memory_refund_shared(struct isolate *isolate, size_t size, size_t part) {
    isolate_memory_refund(isolate, size);
    isolate->memory_shared -= size;
    isolate->memory_reserved -= size;
    quota_refund(isolate->actor.account, part);
}

void isolate_memory_explain_limit(struct isolate *isolate, size_t size, struct fault *fault) {
    if (passes_own_limit(isolate, size))
        fault_format(fault, ISO_E_LIMIT, "the isolate passed its memory limit (isolate_memory, %zu bytes)",
                     isolate->memory_limit);
    else
        (void)account_refuse(isolate->actor.account, fault);
}

void isolate_memory_trim_reserve(struct isolate *isolate) {
    size_t used = relaxed_load(&isolate->memory), reserved = used + slack_for(isolate, used);
    if (isolate->memory_reserved <= reserved + slack_for(isolate, used) + 32768)
        return;
    account_refund(isolate->actor.account, isolate->memory_reserved - reserved);
    isolate->memory_reserved = reserved;
}
