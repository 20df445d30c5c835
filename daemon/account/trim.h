/* Returns free memory to the system, in steps that are short enough not to delay anyone.
 *
 * Once the daemon's total has stayed a quarter below its peak for a second, the event loop calls malloc_trim.
 * That takes time in proportion to what it returns. So once the total has fallen by more than one call should
 * return, further blocks are held back (daemon/base/held_blocks.h). When the fall ends, the event loop frees
 * and trims them a few megabytes at a time. */
#pragma once

#include "daemon/base/held_blocks.h"
#include "daemon/sched/timer.h"

struct trim {
    _Atomic uint64_t peak;        /* the highest total since the last release began */
    _Atomic uint64_t recent_peak; /* the highest total since `check` was armed; at most `peak` */
    _Atomic uint64_t expected;    /* bytes that are being freed, and are refunded only afterwards */
    atomic_bool is_armed, is_holding;
    const _Atomic uint64_t *total;
    struct timer_queue *timers;
    struct timer check, step;

    /* Only the event loop uses these. */
    uint64_t fall_at_last_check;
    unsigned checks; /* since the holding began */
    bool needs_another_pass;
    struct held_cursor cursor;
    size_t untrimmed; /* a measure of the blocks that were freed since the last malloc_trim */
};

void trim_init(struct trim *trim, const _Atomic uint64_t *total, struct timer_queue *timers);
void trim_deinit(struct trim *trim);

/* Call these with the daemon's new total after each change. */
static inline void trim_on_growth(struct trim *trim, uint64_t total) {
    if (total <= relaxed_load(&trim->recent_peak))
        return;
    relaxed_store(&trim->recent_peak, total);
    if (total > relaxed_load(&trim->peak))
        relaxed_store(&trim->peak, total);
}

void trim_on_refund(struct trim *trim, uint64_t total);

/* Call these before and after freeing `size` bytes that are refunded only at the end, such as a whole heap.
 */
void trim_begin_free(struct trim *trim, size_t size);
void trim_end_free(struct trim *trim, size_t size);
