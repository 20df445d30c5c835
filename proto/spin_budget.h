/* Decides whether a thread that waits on a ring should spin or sleep. Spinning saves a wake-up, which costs
 * tens of microseconds. But it wastes a processor when traffic is sparse, and when other threads want that
 * processor, each sched_yield gives away a whole time slice. So the budget is credited for each wake-up saved
 * and debited for the time spent. When it runs out, spinning is suspended, for longer each time.
 * Times are monotonic nanoseconds. A zeroed budget is ready for use. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    SPIN_MAX_NS = 150000,          /* the longest single spin */
    SPIN_MAX_INTERVAL_NS = 250000, /* do not spin for traffic with longer pauses than this */
};

struct spin_budget {
    int64_t balance; /* may be negative, up to an overdraft */
    uint64_t suspension, suspended_until;
};

static inline bool spin_budget_allows(const struct spin_budget *budget, uint64_t now) {
    return now >= budget->suspended_until;
}

/* Records a spin that lasted from `began` until `now`. */
void spin_budget_record(struct spin_budget *budget, uint64_t began, uint64_t now, bool saved_wakeup);
