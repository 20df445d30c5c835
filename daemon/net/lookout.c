#include "daemon/net/lookout.h"

#include <sched.h>

enum { MOST_WATCHED = 64 };

static void drop(struct lookout *lookout, struct watched_ring *watched) {
    list_remove(&watched->link);
    lookout->count--;
}

/* With the lock held. True if the ring had input, and its owner is wake_pending. */
static bool check(struct lookout *lookout, struct watched_ring *watched, bool for_the_last_time) {
    if (for_the_last_time)
        ring_request_wakeup(&watched->ring);
    bool has_input = ring_has_input(&watched->ring);
    if (has_input || for_the_last_time)
        drop(lookout, watched);
    if (has_input)
        actor_wake(watched->owner);
    return has_input;
}

static void hand_all_back(struct lookout *lookout) {
    list_each (link, &lookout->watched)
        check(lookout, container_of(link, struct watched_ring, link), true);
}

enum sight { SIGHT_NOTHING, SIGHT_INPUT, SIGHT_END };

static enum sight look(struct lookout *lookout, uint64_t began, bool may_go_on) {
    uint64_t now = clock_now();
    lock_scope(&lookout->lock);
    lookout->has_looked = true;
    lookout->is_away = false;
    may_go_on = may_go_on && spin_budget_allows(&lookout->spin_budget, now);
    bool has_found = false;
    list_each (link, &lookout->watched) {
        struct watched_ring *watched = container_of(link, struct watched_ring, link);
        has_found |= check(lookout, watched, !may_go_on || now > watched->since + SPIN_MAX_NS);
    }
    if (!has_found && lookout->count)
        return SIGHT_NOTHING;
    spin_budget_record(&lookout->spin_budget, began, now, has_found);
    lookout->is_posted = has_found && may_go_on;
    return lookout->is_posted ? SIGHT_INPUT : SIGHT_END;
}

static void keep_watch(struct task *task) {
    struct lookout *lookout = container_of(task, struct lookout, task);
    uint64_t began = clock_now();
    for (enum sight sight; (sight = look(lookout, began, scheduler_is_otherwise_idle())) != SIGHT_END;) {
        if (sight == SIGHT_NOTHING) {
            sched_yield(); /* the client may need this very processor */
            continue;
        }
        scheduler_run_next();
        began = clock_now();
    }
}

static void on_tick(void *context) {
    struct lookout *lookout = context;
    lock_scope(&lookout->lock);
    lookout->is_away = lookout->is_posted && !lookout->has_looked;
    lookout->has_looked = false;
    if (lookout->is_away)
        hand_all_back(lookout);
}

void lookout_init(struct lookout *lookout, struct scheduler *scheduler) {
    *lookout = (struct lookout){.task.run = keep_watch, .scheduler = scheduler};
    lock_init(&lookout->lock, LOCK_RING_POLLER);
    list_init(&lookout->watched);
    scheduler->on_monitor = on_tick;
    scheduler->monitor_context = lookout;
}

bool lookout_deinit(struct lookout *lookout) {
    lookout->scheduler->on_monitor = NULL;
    lock_scope(&lookout->lock);
    return !lookout->is_posted;
}

bool lookout_watch(struct lookout *lookout, struct watched_ring *watched, const struct ring *ring,
                   uint64_t now) {
    lock_scope(&lookout->lock);
    if (!list_is_empty(&watched->link))
        drop(lookout, watched);
    if (lookout->count == MOST_WATCHED || !spin_budget_allows(&lookout->spin_budget, now) ||
        (lookout->is_posted && lookout->is_away))
        return false;
    if (!lookout->is_posted) {
        if (!scheduler_submit_if_idle(lookout->scheduler, &lookout->task))
            return false;
        lookout->is_posted = lookout->has_looked = true;
        lookout->is_away = false;
    }
    ring_cancel_wakeup(ring);
    watched->ring = *ring;
    watched->since = now;
    list_append(&lookout->watched, &watched->link);
    lookout->count++;
    return true;
}

void lookout_forget(struct lookout *lookout, struct watched_ring *watched) {
    lock_scope(&lookout->lock);
    if (!list_is_empty(&watched->link))
        drop(lookout, watched);
}
