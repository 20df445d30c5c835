/* Polls the rings of clients whose traffic is dense, so that they need ring no bell and nobody has to wake.
 *
 * It is a task of the pool, taken up only by a worker that has nothing else to do. That worker runs what it
 * finds, so a call goes from ring to isolate to ring on one thread. A ring is either watched here or has
 * asked for its bell. Watching ends when the ring falls quiet, when other tasks need the worker, or when the
 * pool's tick finds that the worker has been away since the last. */
#pragma once

#include "daemon/actor/actor.h"
#include "proto/ring.h"
#include "proto/spin_budget.h"

struct ring_poller {
    struct lock lock; /* comes before an actor's */
    struct list watched;
    size_t count;
    bool is_posted;           /* the task is queued or running */
    bool has_looked, is_away; /* since the last tick; for a whole tick */
    struct spin_budget spin_budget;
    struct task task;
    struct scheduler *scheduler;
};

struct watched_ring {
    struct list link;
    struct actor *owner;
    struct ring ring; /* a copy, since the owner's runner moves the original */
    uint64_t since;
};

void ring_poller_init(struct ring_poller *poller, struct scheduler *scheduler);

/* With no ring watched. False if its task has yet to end. */
bool ring_poller_deinit(struct ring_poller *poller);

/* Has the owner wake_pending when `ring` has input, or else asks for its bell later. False if it will not. */
bool ring_poller_watch(struct ring_poller *poller, struct watched_ring *watched, const struct ring *ring,
                       uint64_t now);

/* Afterwards it touches neither the ring nor its owner. */
void ring_poller_unwatch(struct ring_poller *poller, struct watched_ring *watched);
