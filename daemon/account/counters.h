/* The counts that change with every message. Each thread has its own, so counting shares no cache line and
 * needs no locked instruction; a reader adds them up. Threads belong to the process, and so do these. */
#pragma once

#include "daemon/base/lock.h"

enum { LATENCY_BUCKETS = 12, OUTCOME_COUNT = 13 /* 0, and each error negated */ };

/* The upper bound of each bucket. The last is NEVER. */
extern const uint64_t latency_bounds[LATENCY_BUCKETS];

enum counter {
    COUNTER_MESSAGES,
    COUNTER_BYTES,
    COUNTER_REQUEUED, /* put in a queue again, by a hub or a reload */
    COUNTER_DEQUEUED,
    COUNTER_TOPIC_MISSES,
    COUNTER_CALL_TIME,
    COUNTER_LATENCY,
    COUNTER_OUTCOME = COUNTER_LATENCY + LATENCY_BUCKETS,
    COUNTER_COUNT = COUNTER_OUTCOME + OUTCOME_COUNT,
};

extern _Thread_local _Atomic uint64_t *thread_counters;
__attribute__((cold, returns_nonnull)) _Atomic uint64_t *counters_claim(void);

static inline _Atomic uint64_t *this_thread_counters(void) {
    return thread_counters ? thread_counters : counters_claim();
}

static inline void counter_add_in(_Atomic uint64_t *meters, unsigned meter, uint64_t amount) {
    relaxed_store(&meters[meter], relaxed_load(&meters[meter]) + amount);
}

static inline void counter_add(unsigned meter, uint64_t amount) {
    counter_add_in(this_thread_counters(), meter, amount);
}

/* A call that began at `began`, by the coarse clock, has ended with `error` or 0. */
void counters_record_call(uint64_t began, int error);

void counters_sum(uint64_t sums[static COUNTER_COUNT]);
