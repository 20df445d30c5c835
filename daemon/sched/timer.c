#include "daemon/sched/timer.h"

#include "proto/list.h"

#include <sched.h>
#include <sys/timerfd.h>
#include <unistd.h>

/* So that a storm of timers leaves the loop time for sockets. */
enum { RINGS_AT_ONCE = 1024 };

bool timer_queue_init(struct timer_queue *timers) {
    *timers = (struct timer_queue){.armed = NEVER};
    lock_init(&timers->lock, LOCK_TIMERS);
    timers->descriptor = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    return timers->descriptor >= 0;
}

void timer_queue_deinit(struct timer_queue *timers) {
    assert(!timers->heap.first);
    close(timers->descriptor);
}

/* Setting the timer also makes the descriptor unreadable again, so it is never read. */
static void arm(struct timer_queue *timers) {
    uint64_t time = timers->armed = pqueue_min_key(&timers->heap);
    struct itimerspec setting = {0};
    if (time != NEVER)
        setting.it_value = (struct timespec){(time_t)(time / SECOND), (long)(time % SECOND) | 1};
    timerfd_settime(timers->descriptor, TFD_TIMER_ABSTIME, &setting, NULL);
}

void timer_queue_run_due(struct timer_queue *timers) {
    uint64_t now = clock_now();
    lock_scope(&timers->lock);
    timers->armed = 0; /* whatever is set meanwhile is armed once, below */
    for (int count = 0; count < RINGS_AT_ONCE && pqueue_min_key(&timers->heap) <= now; count++) {
        struct timer *timer = container_of(timers->heap.first, struct timer, deadline);
        pqueue_remove(&timers->heap, &timer->deadline);
        timers->ringing = timer;
        lock_release(&timers->lock);
        timer->on_expiry(timer, now);
        lock_acquire(&timers->lock);
        timers->ringing = NULL;
    }
    arm(timers);
}

void timer_arm(struct timer_queue *timers, struct timer *timer, uint64_t time) {
    lock_scope(&timers->lock);
    if (time == NEVER || (timer->deadline.pprev && timer->deadline.key <= time))
        return;
    pqueue_remove(&timers->heap, &timer->deadline);
    pqueue_insert(&timers->heap, &timer->deadline, time);
    if (time < timers->armed)
        arm(timers);
}

void timer_cancel(struct timer_queue *timers, struct timer *timer) {
    assert(holds_no_lock_from(LOCK_REGISTRY));
    lock_scope(&timers->lock);
    while (timers->ringing == timer) {
        lock_release(&timers->lock);
        sched_yield();
        lock_acquire(&timers->lock);
    }
    pqueue_remove(&timers->heap, &timer->deadline);
    if (timers->armed && timers->armed != pqueue_min_key(&timers->heap))
        arm(timers);
}
