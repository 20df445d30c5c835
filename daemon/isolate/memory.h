/* Counts an isolate's memory: its heap, timers and buffers, as its runtime reports them. Only the runner
 * calls these. Whatever is still charged when the isolate ends is refunded. */
#pragma once

#include "daemon/isolate/isolate.h"

bool isolate_memory_reserve(struct isolate *isolate, size_t needed);

/* Charges only from what is reserved already. Returns false, and charges nothing, if that is not enough. */
static inline bool isolate_memory_charge_reserved(struct isolate *isolate, size_t size) {
    size_t used = relaxed_load(&isolate->memory);
    if (size > isolate->memory_reserved - used)
        return false;
    relaxed_store(&isolate->memory, used + size);
    return true;
}

/* Returns false, and charges nothing, if that would pass the isolate's limit or the daemon's. */
static inline bool isolate_memory_charge(struct isolate *isolate, size_t size) {
    return isolate_memory_charge_reserved(isolate, size) ||
           (isolate_memory_reserve(isolate, size) && isolate_memory_charge_reserved(isolate, size));
}

static inline void isolate_memory_refund(struct isolate *isolate, size_t size) {
    relaxed_store(&isolate->memory, relaxed_load(&isolate->memory) - size);
}

/* Says that `size` bytes which have just been charged are a blob's. They still count in full against the
 * isolate, but the blob pays the daemon's account. Only `part` of them counts for the isolate's tree, which
 * would otherwise seem to be the largest holder because its isolates share one blob. The runtime must refund
 * them, at the latest when it is destroyed. */
void isolate_memory_share(struct isolate *isolate, size_t size, size_t part);
void isolate_memory_refund_shared(struct isolate *isolate, size_t size, size_t part);

/* Names the limit that a charge of `size` has just run into. */
void isolate_memory_explain_limit(struct isolate *isolate, size_t size, struct fault *fault);

/* Gives the isolate's account back what is reserved and not needed. */
void isolate_memory_trim_reserve(struct isolate *isolate);
