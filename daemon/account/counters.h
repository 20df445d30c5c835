/* Counters that change with every message. Each thread has its own set, so counting shares no cache line and
 * needs no locked instruction. A reader adds the sets up. */
#pragma once

#include "daemon/base/lock.h"

enum { LATENCY_BUCKETS = 12, OUTCOME_COUNT = 13 /* success, and each error code */ };

/* The upper bound of each bucket in the histogram of calls' durations. The last is NEVER. */
extern const uint64_t latency_bounds[LATENCY_BUCKETS];

enum counter {
    COUNTER_MESSAGES,
    COUNTER_BYTES,
    COUNTER_POSTS_ACCEPTED, /* these two count the posts for which message_is_counted is true */
    COUNTER_POSTS_FINISHED,
    COUNTER_REQUEUED, /* messages that a pool, a topic or a reload put in another mailbox */
    COUNTER_DEQUEUED, /* messages that have left a mailbox, or were accepted without entering one */
    COUNTER_TOPIC_MISSES,
    COUNTER_UNREAD_VALUES, /* the finished posts that are retained values which their subscriber never saw */
    COUNTER_CALL_TIME,     /* nanoseconds */
    COUNTER_LATENCY,       /* the first bucket */
    COUNTER_OUTCOME = COUNTER_LATENCY + LATENCY_BUCKETS, /* plus the negated error code of a call */
    COUNTER_COUNT = COUNTER_OUTCOME + OUTCOME_COUNT,
};

extern _Thread_local _Atomic uint64_t *thread_counters;
__attribute__((cold, returns_nonnull)) _Atomic uint64_t *counters_claim(void);

static inline _Atomic uint64_t *this_thread_counters(void) {
    return thread_counters ? thread_counters : counters_claim();
}

static inline void counter_add_in(_Atomic uint64_t *counters, unsigned counter, uint64_t amount) {
    relaxed_store(&counters[counter], relaxed_load(&counters[counter]) + amount);
}

static inline void counter_add(unsigned counter, uint64_t amount) {
    counter_add_in(this_thread_counters(), counter, amount);
}

/* Counts a call that has ended with `error` or 0. `began` is from clock_coarse. */
void counters_record_call(uint64_t began, int error);

/* Call this only while no other thread counts. */
void counters_clear(void);

void counters_sum(uint64_t sums[static COUNTER_COUNT]);
