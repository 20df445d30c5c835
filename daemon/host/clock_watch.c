#include "daemon/host/clock_watch.h"

#include <stdint.h>
#include <sys/timerfd.h>

int clock_watch_open(void) {
    int descriptor = timerfd_create(CLOCK_REALTIME, TFD_NONBLOCK | TFD_CLOEXEC);
    if (descriptor >= 0)
        clock_watch_reset(descriptor);
    return descriptor;
}

/* The kernel cancels an absolute timer when its clock is set. This one is too far ahead ever to expire. */
void clock_watch_reset(int descriptor) {
    const struct itimerspec never = {.it_value.tv_sec = (time_t)(UINT64_MAX >> (65 - 8 * sizeof(time_t)))};
    timerfd_settime(descriptor, TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET, &never, NULL);
}
