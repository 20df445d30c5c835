/* An isolate's memory: its heap, timers and buffers, as its runtime reports them. For its runner only.
 * Whatever is still charged when the isolate ends is refunded. */
#pragma once

#include "daemon/isolate/isolate.h"

bool quota_book_more(struct isolate *isolate, size_t needed);

/* False, with nothing charged, if that is more than the ledger has booked ahead. */
static inline bool quota_charge_booked(struct isolate *isolate, size_t size) {
    size_t used = relaxed_load(&isolate->memory);
    if (size > isolate->memory_booked - used)
        return false;
    relaxed_store(&isolate->memory, used + size);
    return true;
}

/* False, with nothing charged, if that would pass the isolate's limit or the daemon's. */
static inline bool quota_charge(struct isolate *isolate, size_t size) {
    return quota_charge_booked(isolate, size) ||
           (quota_book_more(isolate, size) && quota_charge_booked(isolate, size));
}

static inline void quota_refund(struct isolate *isolate, size_t size) {
    relaxed_store(&isolate->memory, relaxed_load(&isolate->memory) - size);
}

/* Names the limit that a charge of `size` has just run into. */
void quota_explain(struct isolate *isolate, size_t size, struct fault *fault);

/* For the rest of core: gives the ledger back what is booked and not needed. */
void quota_settle(struct isolate *isolate);
