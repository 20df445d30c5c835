/* The event loop of the main thread, and whatever else the listener and all connections share. */
#pragma once

#include "daemon/connection/transport/ring_poller.h"
#include "daemon/service/service.h"

#include <event2/event.h>

/* Never give libevent a timeout; use daemon/sched/timer.h. Our time_t has 64 bits on every target, but a
 * 32-bit libevent may have been built with a 32-bit time_t, and would then misread our struct timeval. */
#undef evtimer_new
#undef evtimer_add
#pragma GCC poison evtimer_new evtimer_add event_base_loopexit event_base_once

struct event_loop {
    const struct service *service;
    struct event_base *base;
    struct ring_poller poller;
    struct list on_reserve; /* the connections on reserved descriptors, oldest first; under the registry */
    atomic_size_t unread_result_bytes; /* of all connections (unread_results.h) */
    atomic_size_t connection_count;    /* the loop must keep running until this is 0 */
};

/* Waits for events once. The callbacks only schedule connections, which run in scheduler_leave_loop. So what
 * several connections post to one client goes out in one write. */
static inline void event_loop_run_once(struct event_loop *loop) {
    scheduler_enter_loop();
    event_base_loop(loop->base, EVLOOP_ONCE);
    scheduler_leave_loop(&loop->service->broker->scheduler);
}
