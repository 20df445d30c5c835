/* The counts that change with every message. Each thread has its own, so counting shares no cache line and
 * needs no locked instruction; a reader adds them up. Threads belong to the process, and so do these. */
#pragma once

#include "daemon/base/lock.h"

enum { LATENCY_BUCKETS = 12, OUTCOME_COUNT = 13 /* 0, and each error negated */ };

/* The upper bound of each bucket. The last is NEVER. */
extern const uint64_t latency_bounds[LATENCY_BUCKETS];

enum meter {
    METER_MESSAGES,
    METER_BYTES,
    METER_REQUEUED, /* put in a queue again, by a hub or a reload */
    METER_DEQUEUED,
    METER_TOPIC_MISSES,
    METER_CALL_TIME,
    METER_LATENCY,
    METER_OUTCOME = METER_LATENCY + LATENCY_BUCKETS,
    METER_COUNT = METER_OUTCOME + OUTCOME_COUNT,
};

extern _Thread_local _Atomic uint64_t *thread_meters;
__attribute__((cold, returns_nonnull)) _Atomic uint64_t *meter_claim(void);

static inline _Atomic uint64_t *own_meters(void) {
    return thread_meters ? thread_meters : meter_claim();
}

static inline void meter_add_in(_Atomic uint64_t *meters, unsigned meter, uint64_t amount) {
    relaxed_store(&meters[meter], relaxed_load(&meters[meter]) + amount);
}

static inline void meter_add(unsigned meter, uint64_t amount) {
    meter_add_in(own_meters(), meter, amount);
}

/* A call that began at `began`, by the coarse clock, has ended with `error` or 0. */
void meter_call(uint64_t began, int error);

void meter_sum(uint64_t sums[static METER_COUNT]);
