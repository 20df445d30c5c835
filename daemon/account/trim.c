#include "daemon/account/trim.h"

#include "daemon/base/block_cache.h"
#include "proto/list.h"

#include <malloc.h>

enum {
    TRIM_THRESHOLD = 1 << 20,
    HOLD_THRESHOLD = 128 << 20,     /* blocks are held back after a fall of this much */
    LEAST_FALL_PER_CHECK = 4 << 20, /* and for as long as the total goes on falling this fast */
    MOST_CHECKS = 200,
    BYTES_PER_TRIM = 64 << 20,
    BLOCK_WEIGHT = 256, /* malloc_trim takes as long to merge one block as to return this many bytes */
    BYTES_PER_CLOCK_READING = 128 << 10,
};

#define CHECK_INTERVAL (100 * MILLISECOND)
#define STEP_TIME (2 * MILLISECOND)

static uint64_t fall_to(struct trim *trim, uint64_t total) {
    uint64_t peak = relaxed_load(&trim->peak) + relaxed_load(&trim->expected);
    return peak > total ? peak - total : 0;
}

static bool has_shrunk(struct trim *trim, uint64_t total) {
    uint64_t peak = relaxed_load(&trim->peak);
    return total + TRIM_THRESHOLD < peak && total < peak - peak / 4;
}

/* Releasing */

static void trim_heap(struct trim *trim) {
    trim->untrimmed = 0;
#ifdef __GLIBC__ /* musl gives memory back as it is freed */
    malloc_trim(0);
#endif
}

/* Frees held blocks until the deadline, or until it is time to trim. Returns false if none is left. */
static bool free_some(struct trim *trim, uint64_t deadline) {
    for (size_t clock_read_at = trim->untrimmed; trim->untrimmed < BYTES_PER_TRIM;) {
        size_t size = held_blocks_free_next(&trim->cursor);
        if (!size)
            return false;
        trim->untrimmed += size + BLOCK_WEIGHT;
        if (trim->untrimmed - clock_read_at < BYTES_PER_CLOCK_READING)
            continue;
        if (clock_now() > deadline)
            break;
        clock_read_at = trim->untrimmed;
    }
    return true;
}

/* After each step, others have the event loop and malloc's locks for half as long as the step took. */
static void on_step(struct timer *timer, uint64_t now) {
    struct trim *trim = container_of(timer, struct trim, step);
    now = clock_now(); /* other timers may have run since */
    bool has_more = free_some(trim, now + STEP_TIME);
    if (!has_more && trim->needs_another_pass) {
        trim->needs_another_pass = false;
        has_more = true;
    }
    if (!has_more || trim->untrimmed >= BYTES_PER_TRIM)
        trim_heap(trim);
    uint64_t end = clock_now();
    if (has_more)
        timer_arm(trim->timers, timer, end + (end - now) / 2);
}

static void begin_release(struct trim *trim, uint64_t now) {
    block_cache_flush_thread();
    block_cache_flush_shared();
    trim->needs_another_pass = trim->cursor.next_region != 0; /* blocks may be held behind the cursor */
    timer_arm(trim->timers, &trim->step, now);
}

/* Holding */

/* No more is held back than the total has fallen, with a margin for the sizes that accounts leave out. So
 * holding hardly raises the resident memory above what it was at the peak. */
static void hold_if_fallen_far(struct trim *trim, uint64_t total) {
    uint64_t fall = fall_to(trim, total);
    if (fall <= HOLD_THRESHOLD)
        return;
    /* This and stop_holding use the two variables in opposite orders, so an allowance always gets a check. */
    held_blocks_allow(fall + fall / 4);
    if (!atomic_load(&trim->is_holding) && !atomic_exchange(&trim->is_holding, true))
        timer_arm(trim->timers, &trim->check, clock_now() + CHECK_INTERVAL);
}

static void stop_holding(struct trim *trim, uint64_t total) {
    relaxed_store(&trim->peak, total);
    relaxed_store(&trim->recent_peak, total);
    atomic_store(&trim->is_holding, false);
    held_blocks_allow(0);
    trim->fall_at_last_check = 0;
    trim->checks = 0;
}

static bool is_still_falling(struct trim *trim, uint64_t total) {
    uint64_t before = trim->fall_at_last_check;
    trim->fall_at_last_check = fall_to(trim, total);
    return ++trim->checks < MOST_CHECKS && (trim->fall_at_last_check >= before + LEAST_FALL_PER_CHECK ||
                                            relaxed_load(&trim->expected) >= LEAST_FALL_PER_CHECK);
}

static void arm_if_shrunk(struct trim *trim, uint64_t total) {
    if (!has_shrunk(trim, total) || relaxed_load(&trim->is_armed))
        return;
    relaxed_store(&trim->is_armed, true);
    relaxed_store(&trim->recent_peak, total);
    timer_arm(trim->timers, &trim->check, clock_now() + SECOND);
}

/* Under a load that comes in waves, the next wave would only fault the returned pages in again. */
static void on_check(struct timer *timer, uint64_t now) {
    struct trim *trim = container_of(timer, struct trim, check);
    relaxed_store(&trim->is_armed, false);
    uint64_t total = relaxed_load(trim->total);
    bool is_holding = atomic_load(&trim->is_holding);
    if (is_holding && is_still_falling(trim, total)) {
        timer_arm(trim->timers, timer, now + CHECK_INTERVAL);
    } else if (is_holding || has_shrunk(trim, relaxed_load(&trim->recent_peak))) {
        stop_holding(trim, total);
        begin_release(trim, now);
    } else {
        arm_if_shrunk(trim, total);
    }
}

void trim_on_refund(struct trim *trim, uint64_t total) {
    hold_if_fallen_far(trim, total);
    arm_if_shrunk(trim, total);
}

void trim_begin_free(struct trim *trim, size_t size) {
    relaxed_add(&trim->expected, size);
    hold_if_fallen_far(trim, relaxed_load(trim->total));
}

void trim_end_free(struct trim *trim, size_t size) {
    relaxed_add(&trim->expected, -(uint64_t)size);
}

void trim_init(struct trim *trim, const _Atomic uint64_t *total, struct timer_queue *timers) {
    *trim = (struct trim){
        .total = total, .timers = timers, .check.on_expiry = on_check, .step.on_expiry = on_step};
}

void trim_deinit(struct trim *trim) {
    timer_cancel(trim->timers, &trim->check);
    timer_cancel(trim->timers, &trim->step);
    held_blocks_allow(0);
    /* The other held blocks go with the process. Freeing gigabytes of them would only delay its exit. */
    free_or_hold_list(trim->cursor.blocks, 0);
}
