/* One durable queue. Each queue_*.c defines `job_queue`, and linked with jobs.c makes one benchmark program.
 * Any failure ends the process. */
#pragma once

#include "tests/bench/processes/peer.h"

#define QUEUE_NAME "jobs"

struct job_queue {
    /* Connects, and creates the queue unless it exists. */
    void (*open)(const char *address, int in_flight);
    /* Sends one job without waiting. */
    void (*put)(struct bytes job);
    /* Returns once the broker has confirmed every job that was sent. */
    void (*confirm)(void);
    /* Takes `count` jobs, up to `in_flight` at a time, gives each to `handle`, and acknowledges it. Returns
     * once the broker has confirmed that it has every acknowledgement. */
    void (*work)(long count, void (*handle)(struct bytes job));
};

extern const struct job_queue job_queue;
