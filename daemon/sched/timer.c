#include "daemon/sched/timer.h"

#include "proto/list.h"

#include <sched.h>
#include <sys/timerfd.h>
#include <unistd.h>

/* So that a storm of timers leaves the loop time for sockets. */
enum { RINGS_AT_ONCE = 1024 };

bool alarms_init(struct alarms *alarms) {
    *alarms = (struct alarms){.armed = NEVER};
    lock_init(&alarms->lock);
    alarms->descriptor = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    return alarms->descriptor >= 0;
}

void alarms_deinit(struct alarms *alarms) {
    close(alarms->descriptor);
}

/* Setting the timer also makes the descriptor unreadable again, so it is never read. */
static void arm(struct alarms *alarms) {
    uint64_t time = alarms->armed = heap_earliest(&alarms->heap);
    struct itimerspec setting = {0};
    if (time != NEVER)
        setting.it_value = (struct timespec){(time_t)(time / SECOND), (long)(time % SECOND) | 1};
    timerfd_settime(alarms->descriptor, TFD_TIMER_ABSTIME, &setting, NULL);
}

void alarms_ring_due(struct alarms *alarms) {
    uint64_t now = clock_now();
    lock_scope(&alarms->lock);
    alarms->armed = 0; /* whatever is set meanwhile is armed once, below */
    for (int count = 0; count < RINGS_AT_ONCE && heap_earliest(&alarms->heap) <= now; count++) {
        struct alarm *alarm = container_of(alarms->heap.first, struct alarm, deadline);
        heap_remove(&alarms->heap, &alarm->deadline);
        alarms->ringing = alarm;
        lock_release(&alarms->lock);
        alarm->ring(alarm, now);
        lock_acquire(&alarms->lock);
        alarms->ringing = NULL;
    }
    arm(alarms);
}

void alarm_set(struct alarms *alarms, struct alarm *alarm, uint64_t time) {
    lock_scope(&alarms->lock);
    if (time == NEVER || (alarm->deadline.anchor && alarm->deadline.time <= time))
        return;
    heap_remove(&alarms->heap, &alarm->deadline);
    heap_add(&alarms->heap, &alarm->deadline, time);
    if (time < alarms->armed)
        arm(alarms);
}

void alarm_cancel(struct alarms *alarms, struct alarm *alarm) {
    lock_scope(&alarms->lock);
    while (alarms->ringing == alarm) {
        lock_release(&alarms->lock);
        sched_yield();
        lock_acquire(&alarms->lock);
    }
    heap_remove(&alarms->heap, &alarm->deadline);
    if (alarms->armed && alarms->armed != heap_earliest(&alarms->heap))
        arm(alarms);
}
