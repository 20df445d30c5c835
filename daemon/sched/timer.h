/* Timers, all behind one timerfd. Any thread can arm a timer without waking the event loop. The event loop
 * watches the descriptor, and calls timer_queue_run_due when it is readable. */
#pragma once

#include "daemon/base/lock.h"
#include "daemon/base/pqueue.h"

struct timer {
    struct pqueue_node deadline;
    void (*on_expiry)(struct timer *timer, uint64_t now); /* on the event loop, with no lock held */
};

struct timer_queue {
    struct lock lock;
    struct pqueue armed;
    uint64_t descriptor_due; /* when the descriptor will become readable */
    struct timer *expiring;  /* the timer whose on_expiry is running, or NULL */
    int descriptor;
};

/* Returns false, with errno set, if it cannot make a descriptor. */
bool timer_queue_init(struct timer_queue *timers);
void timer_queue_deinit(struct timer_queue *timers);
void timer_queue_run_due(struct timer_queue *timers);

/* Makes the timer expire at `time`, unless it is already armed for an earlier time. */
void timer_arm(struct timer_queue *timers, struct timer *timer, uint64_t time);

/* Disarms the timer, and waits for its on_expiry if that is running. The timer may then be freed. Call this
 * with no lock held that on_expiry may take, and never from that on_expiry. */
void timer_cancel(struct timer_queue *timers, struct timer *timer);
