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

/* Never freed: a thread that ends leaves its sheet, with its counts, to the next. */
struct sheet {
    _Alignas(64) _Atomic uint64_t meters[COUNTER_COUNT];
    struct sheet *next;
    bool is_taken;
};

_Thread_local _Atomic uint64_t *thread_counters;

static struct lock sheets_lock = LOCK_INITIALIZER(LOCK_LEAF);
static struct sheet first_sheet;
static pthread_key_t owner;
static pthread_once_t made_owner = PTHREAD_ONCE_INIT;

static void leave_sheet(void *sheet) {
    lock_scope(&sheets_lock);
    ((struct sheet *)sheet)->is_taken = false;
    thread_counters = NULL;
}

static void make_owner(void) {
    pthread_key_create(&owner, leave_sheet);
}

_Atomic uint64_t *counters_claim(void) {
    pthread_once(&made_owner, make_owner);
    lock_scope(&sheets_lock);
    struct sheet *sheet = &first_sheet;
    for (; sheet->is_taken; sheet = sheet->next) {
        if (sheet->next)
            continue;
        sheet->next = aligned_alloc(_Alignof(struct sheet), sizeof *sheet);
        if (!sheet->next)
            return sheet->meters; /* shared for once, which at worst loses a count */
        *sheet->next = (struct sheet){0};
    }
    sheet->is_taken = true;
    pthread_setspecific(owner, sheet);
    return thread_counters = sheet->meters;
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

void counters_sum(uint64_t sums[static COUNTER_COUNT]) {
    lock_scope(&sheets_lock);
    for (unsigned meter = 0; meter < COUNTER_COUNT; meter++) {
        sums[meter] = 0;
        for (struct sheet *sheet = &first_sheet; sheet; sheet = sheet->next)
            sums[meter] += relaxed_load(&sheet->meters[meter]);
    }
}
