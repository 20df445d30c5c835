/* Polls the input rings of busy clients, which saves each of their frames a wake-up byte and a thread switch.
 *
 * The poller is a task that only an otherwise idle worker runs. That worker also runs the actors that it
 * wakes, so a call goes from ring to isolate to ring on one thread. An idle connection's ring is either
 * watched here, or has asked its peer for a wake-up. Watching ends when the ring falls quiet, when other
 * tasks need the worker, or when the scheduler's monitor finds that the worker has stopped polling. */
#pragma once

#include "daemon/actor/actor.h"
#include "proto/ring.h"
#include "proto/spin_budget.h"

struct ring_poller {
    struct lock lock;
    struct list watched;
    size_t count;
    bool is_scheduled; /* `task` is queued or running */
    bool has_polled;   /* since the monitor last ran */
    bool is_stalled;   /* it is scheduled, but did not poll between two runs of the monitor */
    struct spin_budget spin_budget;
    struct task task;
    struct scheduler *scheduler;
};

struct watched_ring {
    struct list link;
    struct actor *owner;
    struct ring ring; /* a copy, since the owner's runner changes the original */
    uint64_t since;
};

void ring_poller_init(struct ring_poller *poller, struct scheduler *scheduler);

/* Call this when no ring is watched. Returns false if the poller's task has not ended yet. */
bool ring_poller_deinit(struct ring_poller *poller);

/* Starts to poll `ring`, and wakes the owner when it has input. If polling ends first, the poller asks the
 * peer for a wake-up. Returns false if it cannot poll now, and the caller must then ask for the wake-up. */
bool ring_poller_watch(struct ring_poller *poller, struct watched_ring *watched, const struct ring *ring,
                       uint64_t now);

/* Stops polling the ring. Afterwards the poller touches neither the ring nor its owner. */
void ring_poller_unwatch(struct ring_poller *poller, struct watched_ring *watched);
