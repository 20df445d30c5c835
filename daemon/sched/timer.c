#include "daemon/sched/timer.h"

#include "proto/list.h"

#include <sched.h>
#include <sys/timerfd.h>
#include <unistd.h>

/* This leaves the event loop time for sockets, however many timers are due. */
enum { MOST_EXPIRIES_AT_ONCE = 1024 };

bool timer_queue_init(struct timer_queue *timers) {
    *timers = (struct timer_queue){.descriptor_due = NEVER};
    lock_init(&timers->lock, LOCK_TIMERS);
    timers->descriptor = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    return timers->descriptor >= 0;
}

void timer_queue_deinit(struct timer_queue *timers) {
    assert(!timers->armed.first);
    close(timers->descriptor);
}

/* Setting a timerfd also makes it unreadable again, so nothing reads it. A time of 0 would disarm it, which
 * the `| 1` prevents. */
static void set_descriptor(struct timer_queue *timers) {
    assert(lock_is_held(&timers->lock));
    uint64_t time = timers->descriptor_due = pqueue_min_key(&timers->armed);
    struct itimerspec setting = {0};
    if (time != NEVER)
        setting.it_value = (struct timespec){(time_t)(time / SECOND), (long)(time % SECOND) | 1};
    timerfd_settime(timers->descriptor, TFD_TIMER_ABSTIME, &setting, NULL);
}

void timer_queue_run_due(struct timer_queue *timers) {
    uint64_t now = clock_now();
    lock_scope(&timers->lock);
    timers->descriptor_due = 0; /* so that timer_arm and timer_cancel leave the descriptor alone meanwhile */
    for (int count = 0; count < MOST_EXPIRIES_AT_ONCE && pqueue_min_key(&timers->armed) <= now; count++) {
        struct timer *timer = container_of(timers->armed.first, struct timer, deadline);
        pqueue_remove(&timers->armed, &timer->deadline);
        timers->expiring = timer;
        lock_release(&timers->lock);
        timer->on_expiry(timer, now);
        lock_acquire(&timers->lock);
        timers->expiring = NULL;
    }
    set_descriptor(timers);
}

void timer_arm(struct timer_queue *timers, struct timer *timer, uint64_t time) {
    lock_scope(&timers->lock);
    if (time == NEVER || (timer->deadline.pprev && timer->deadline.key <= time))
        return;
    pqueue_remove(&timers->armed, &timer->deadline);
    pqueue_insert(&timers->armed, &timer->deadline, time);
    if (time < timers->descriptor_due)
        set_descriptor(timers);
}

void timer_cancel(struct timer_queue *timers, struct timer *timer) {
    assert(holds_no_lock_from(LOCK_REGISTRY));
    lock_scope(&timers->lock);
    while (timers->expiring == timer) {
        lock_release(&timers->lock);
        sched_yield();
        lock_acquire(&timers->lock);
    }
    pqueue_remove(&timers->armed, &timer->deadline);
    if (timers->descriptor_due && timers->descriptor_due != pqueue_min_key(&timers->armed))
        set_descriptor(timers);
}
