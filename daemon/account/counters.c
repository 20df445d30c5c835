#include "daemon/account/counters.h"

#include "proto/isoport-errors.h"

#include <pthread.h>
#include <stdlib.h>

#define CHECK_OUTCOME(constant, value, code) _Static_assert(-(value) < OUTCOME_COUNT, "raise OUTCOME_COUNT");
ISO_ERRORS(CHECK_OUTCOME)

const uint64_t latency_bounds[LATENCY_BUCKETS] = {
    5 * MILLISECOND,    10 * MILLISECOND,  25 * MILLISECOND, 50 * MILLISECOND,
    100 * MILLISECOND,  250 * MILLISECOND, SECOND / 2,       SECOND,
    2500 * MILLISECOND, 5 * SECOND,        10 * SECOND,      NEVER};

/* A set is never freed. A thread that exits leaves its set, with the counts in it, to the next new thread. */
struct counter_set {
    _Alignas(64) _Atomic uint64_t counters[COUNTER_COUNT];
    struct counter_set *next;
    bool is_taken;
};

_Thread_local _Atomic uint64_t *thread_counters;

static struct lock sets_lock = LOCK_INITIALIZER(LOCK_LEAF);
static struct counter_set first_set;
static pthread_key_t exit_key; /* its destructor runs when a thread exits */
static pthread_once_t exit_key_once = PTHREAD_ONCE_INIT;

static void release_set(void *set) {
    lock_scope(&sets_lock);
    ((struct counter_set *)set)->is_taken = false;
    thread_counters = NULL;
}

static void create_exit_key(void) {
    pthread_key_create(&exit_key, release_set);
}

_Atomic uint64_t *counters_claim(void) {
    pthread_once(&exit_key_once, create_exit_key);
    lock_scope(&sets_lock);
    struct counter_set *set = &first_set;
    for (; set->is_taken; set = set->next) {
        if (set->next)
            continue;
        set->next = aligned_alloc(_Alignof(struct counter_set), sizeof *set);
        if (!set->next)
            return set->counters; /* use another thread's set this once, which at worst loses a count */
        *set->next = (struct counter_set){0};
    }
    set->is_taken = true;
    pthread_setspecific(exit_key, set);
    return thread_counters = set->counters;
}

void counters_record_call(uint64_t began, int error) {
    uint64_t duration = clock_coarse() - began;
    unsigned bucket = 0;
    while (duration > latency_bounds[bucket])
        bucket++;
    counter_add(COUNTER_CALL_TIME, duration);
    counter_add(COUNTER_LATENCY + bucket, 1);
    counter_add(COUNTER_OUTCOME + (unsigned)-error, 1);
}

void counters_clear(void) {
    lock_scope(&sets_lock);
    for (struct counter_set *set = &first_set; set; set = set->next)
        for (unsigned counter = 0; counter < COUNTER_COUNT; counter++)
            relaxed_store(&set->counters[counter], 0);
}

void counters_sum(uint64_t sums[static COUNTER_COUNT]) {
    lock_scope(&sets_lock);
    for (unsigned counter = 0; counter < COUNTER_COUNT; counter++) {
        sums[counter] = 0;
        for (struct counter_set *set = &first_set; set; set = set->next)
            sums[counter] += relaxed_load(&set->counters[counter]);
    }
}
