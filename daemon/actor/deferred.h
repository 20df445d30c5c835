/* Bounds how long one thread holds the registry. One death can take 150,000 isolates with it, make as many
 * dead letters, or fire as many watches. So each hold of the registry has a budget. Code that works through
 * a list stops when that is spent, and makes a *deferred job* of the rest. A worker does the jobs in their
 * order, a budget at a time. Once a hold has deferred one list, it defers the later ones too, so they keep
 * their order.
 *
 * Everything here needs the registry. */
#pragma once

#include "daemon/actor/broker.h"

enum { REGISTRY_BUDGET = 4096 }; /* a unit is about the work of one dead letter */

/* A job comes from malloc, as this struct or as one that begins with it. It is freed when it is done. */
struct deferred_job {
    struct list link, items;
    /* Does the work for the first of the items, takes it off the list, and calls registry_spend. */
    void (*process)(struct deferred_job *job, struct list *item);
    /* Optional. The job has no items left. Other code may have taken some off the list meanwhile. */
    void (*finish)(struct deferred_job *job, struct broker *broker);
};

static inline void registry_spend(struct broker *broker, unsigned units) {
    assert(registry_is_held(broker));
    broker->registry_spent += units;
}

/* Whether this hold may begin another piece of work, such as an isolate's end. */
static inline bool registry_has_budget(const struct broker *broker) {
    return broker->registry_spent < REGISTRY_BUDGET;
}

/* Whether this hold must defer even the rest of a piece of work that it has begun. The margin over the budget
 * keeps the few dead letters and watches of an ordinary isolate together with its end. */
static inline bool registry_is_overdrawn(const struct broker *broker) {
    return broker->registry_spent >= 2 * REGISTRY_BUDGET;
}

/* Moves `items` to the job, which has its functions set, and queues the job. */
void broker_defer(struct broker *broker, struct deferred_job *job, struct list *items);

static inline bool broker_has_deferred_work(const struct broker *broker) {
    assert(registry_is_held(broker));
    return !list_is_empty(&broker->deferred_jobs);
}

/* Does all the deferred work now, for a daemon that is stopping. */
void broker_finish_deferred_work(struct broker *broker);
