#include "daemon/server/ring_poller.h"

#include <sched.h>

enum { MOST_WATCHED = 64 };

static void drop(struct ring_poller *poller, struct watched_ring *watched) {
    list_remove(&watched->link);
    poller->count--;
}

/* With the lock held. True if the ring had input, and its owner is wake_pending. */
static bool check(struct ring_poller *poller, struct watched_ring *watched, bool for_the_last_time) {
    if (for_the_last_time)
        ring_request_wakeup(&watched->ring);
    bool has_input = ring_has_input(&watched->ring);
    if (has_input || for_the_last_time)
        drop(poller, watched);
    if (has_input)
        actor_wake(watched->owner);
    return has_input;
}

static void hand_all_back(struct ring_poller *poller) {
    list_each (link, &poller->watched)
        check(poller, container_of(link, struct watched_ring, link), true);
}

enum sight { SIGHT_NOTHING, SIGHT_INPUT, SIGHT_END };

static enum sight look(struct ring_poller *poller, uint64_t began, bool may_go_on) {
    uint64_t now = clock_now();
    lock_scope(&poller->lock);
    poller->has_looked = true;
    poller->is_away = false;
    may_go_on = may_go_on && spin_budget_allows(&poller->spin_budget, now);
    bool has_found = false;
    list_each (link, &poller->watched) {
        struct watched_ring *watched = container_of(link, struct watched_ring, link);
        has_found |= check(poller, watched, !may_go_on || now > watched->since + SPIN_MAX_NS);
    }
    if (!has_found && poller->count)
        return SIGHT_NOTHING;
    spin_budget_record(&poller->spin_budget, began, now, has_found);
    poller->is_posted = has_found && may_go_on;
    return poller->is_posted ? SIGHT_INPUT : SIGHT_END;
}

static void keep_watch(struct task *task) {
    struct ring_poller *poller = container_of(task, struct ring_poller, task);
    uint64_t began = clock_now();
    for (enum sight sight; (sight = look(poller, began, scheduler_is_otherwise_idle())) != SIGHT_END;) {
        if (sight == SIGHT_NOTHING) {
            sched_yield(); /* the client may need this very processor */
            continue;
        }
        scheduler_run_next();
        began = clock_now();
    }
}

static void on_tick(void *context) {
    struct ring_poller *poller = context;
    lock_scope(&poller->lock);
    poller->is_away = poller->is_posted && !poller->has_looked;
    poller->has_looked = false;
    if (poller->is_away)
        hand_all_back(poller);
}

void ring_poller_init(struct ring_poller *poller, struct scheduler *scheduler) {
    *poller = (struct ring_poller){.task.run = keep_watch, .scheduler = scheduler};
    lock_init(&poller->lock, LOCK_RING_POLLER);
    list_init(&poller->watched);
    scheduler->on_monitor = on_tick;
    scheduler->monitor_context = poller;
}

bool ring_poller_deinit(struct ring_poller *poller) {
    poller->scheduler->on_monitor = NULL;
    lock_scope(&poller->lock);
    return !poller->is_posted;
}

bool ring_poller_watch(struct ring_poller *poller, struct watched_ring *watched, const struct ring *ring,
                       uint64_t now) {
    lock_scope(&poller->lock);
    if (!list_is_empty(&watched->link))
        drop(poller, watched);
    if (poller->count == MOST_WATCHED || !spin_budget_allows(&poller->spin_budget, now) ||
        (poller->is_posted && poller->is_away))
        return false;
    if (!poller->is_posted) {
        if (!scheduler_submit_if_idle(poller->scheduler, &poller->task))
            return false;
        poller->is_posted = poller->has_looked = true;
        poller->is_away = false;
    }
    ring_cancel_wakeup(ring);
    watched->ring = *ring;
    watched->since = now;
    list_append(&poller->watched, &watched->link);
    poller->count++;
    return true;
}

void ring_poller_unwatch(struct ring_poller *poller, struct watched_ring *watched) {
    lock_scope(&poller->lock);
    if (!list_is_empty(&watched->link))
        drop(poller, watched);
}
