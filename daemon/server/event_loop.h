/* What all connections share. */
#pragma once

#include "daemon/server/ring_poller.h"
#include "daemon/service/service.h"

#include <event2/event.h>

/* Never give libevent a timeout; use daemon/sched/timer.h. Our time_t has 64 bits on every target, but on a
 * 32-bit system libevent may have been built with one of 32 bits, and would then misread our struct timeval.
 */
#undef evtimer_new
#undef evtimer_add
#pragma GCC poison evtimer_new evtimer_add event_base_loopexit event_base_once

struct event_loop {
    const struct service *service;
    struct event_base *base;
    struct ring_poller poller;
    atomic_size_t connections; /* that have yet to let go of the above */
};
