/* The daemon's deadlines, behind one timer descriptor. Any thread sets an timer without waking the loop;
 * the loop watches the descriptor and rings them. */
#pragma once

#include "daemon/base/lock.h"
#include "daemon/base/pqueue.h"

struct timer {
    struct pqueue_node deadline;
    void (*on_expiry)(struct timer *timer, uint64_t now); /* on the loop's thread, with no lock held */
};

struct timer_queue {
    struct lock lock;
    struct pqueue heap;
    uint64_t armed; /* when the descriptor will fire */
    struct timer *ringing;
    int descriptor;
};

/* False if there is no descriptor to be had, with errno set. */
bool timer_queue_init(struct timer_queue *timers);
void timer_queue_deinit(struct timer_queue *timers);
void timer_queue_run_due(struct timer_queue *timers);

/* Makes it ring at `time`, unless it is already set for earlier. */
void timer_arm(struct timer_queue *timers, struct timer *timer, uint64_t time);

/* Afterwards it is neither set nor ringing, and may be freed. Call it with no lock held, and not from the
 * timer's own `ring`. */
void timer_cancel(struct timer_queue *timers, struct timer *timer);
