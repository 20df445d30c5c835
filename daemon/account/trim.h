/* Returns free memory to the system after much of it has been refunded. */
#pragma once

#include "daemon/sched/timer.h"

struct trim {
    _Atomic uint64_t peak; /* the highest total since the last trim */
    atomic_bool is_armed;
    const _Atomic uint64_t *total;
    struct timer_queue *timers;
    struct timer timer;
};

void trim_init(struct trim *trim, const _Atomic uint64_t *total, struct timer_queue *timers);
void trim_deinit(struct trim *trim);

/* Call these with the daemon's new total after each change. */
static inline void trim_on_growth(struct trim *trim, uint64_t total) {
    if (total > relaxed_load(&trim->peak))
        relaxed_store(&trim->peak, total);
}

void trim_on_refund(struct trim *trim, uint64_t total);
