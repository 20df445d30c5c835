/* The daemon's graceful stop, which the limit `stop_timeout` bounds. It runs the event loop itself.
 *
 * 1. No new work is taken from outside, and the work in progress drains.
 * 2. The isolates that have stop hooks stop in turn, with a drain after each.
 * 3. The other isolates stop, and then the clients are disconnected.
 *
 * Each step ends when it is done, or at its deadline. daemon/actor/stop_log.h then logs what was lost. */
#pragma once

#include "daemon/connection/transport/event_loop.h"

/* What is left of `stop_timeout` for the parts of the daemon that outlive the event loop. */
struct exit_deadlines {
    uint64_t cluster; /* for other nodes to confirm what was sent to them */
    uint64_t workers; /* for the last turns of isolates that have ended */
};

/* Call this when the listener is closed. Until `new_work_ends`, which may be 0, the daemon still serves as
 * usual. Once `*signal_count` is above 1, no step waits any longer. */
struct exit_deadlines shutdown_run(struct event_loop *loop, const unsigned *signal_count,
                                   uint64_t new_work_ends);
