#include "daemon/connection/transport/ring_poller.h"

#include <sched.h>

enum { MAX_WATCHED = 64 };

static void remove_ring(struct ring_poller *poller, struct watched_ring *watched) {
    list_remove(&watched->link);
    poller->count--;
}

/* If the ring has input, wakes its owner and returns true. The last poll asks for a wake-up byte first. */
static bool poll_ring(struct ring_poller *poller, struct watched_ring *watched, bool is_last_poll) {
    assert(lock_is_held(&poller->lock));
    if (is_last_poll)
        ring_request_wakeup(&watched->ring);
    bool has_input = ring_has_input(&watched->ring);
    if (has_input || is_last_poll)
        remove_ring(poller, watched);
    if (has_input)
        actor_wake(watched->owner);
    return has_input;
}

enum poll_result { POLLED_NOTHING, POLLED_INPUT, POLLING_ENDS };

static enum poll_result poll_all(struct ring_poller *poller, uint64_t began, bool may_continue) {
    uint64_t now = clock_now();
    lock_scope(&poller->lock);
    poller->has_polled = true;
    poller->is_stalled = false;
    may_continue = may_continue && spin_budget_allows(&poller->spin_budget, now);
    bool found_input = false;
    list_for_each (watched, &poller->watched, struct watched_ring, link)
        found_input |= poll_ring(poller, watched, !may_continue || now > watched->since + SPIN_MAX_NS);
    if (!found_input && poller->count)
        return POLLED_NOTHING;
    spin_budget_record(&poller->spin_budget, began, now, found_input);
    poller->is_scheduled = found_input && may_continue;
    return poller->is_scheduled ? POLLED_INPUT : POLLING_ENDS;
}

static void run_poller(struct task *task) {
    struct ring_poller *poller = container_of(task, struct ring_poller, task);
    uint64_t began = clock_now();
    for (enum poll_result result;
         (result = poll_all(poller, began, scheduler_is_otherwise_idle())) != POLLING_ENDS;) {
        if (result == POLLED_NOTHING) {
            sched_yield(); /* the client may need this very processor */
            continue;
        }
        scheduler_run_next();
        began = clock_now();
    }
}

/* Stops watching all rings if the poller's worker has been busy with something else since the last call. */
static void on_monitor(void *context) {
    struct ring_poller *poller = context;
    lock_scope(&poller->lock);
    poller->is_stalled = poller->is_scheduled && !poller->has_polled;
    poller->has_polled = false;
    if (poller->is_stalled)
        list_for_each (watched, &poller->watched, struct watched_ring, link)
            poll_ring(poller, watched, true);
}

void ring_poller_init(struct ring_poller *poller, struct scheduler *scheduler) {
    *poller = (struct ring_poller){.task.run = run_poller, .scheduler = scheduler};
    lock_init(&poller->lock, LOCK_RING_POLLER);
    list_init(&poller->watched);
    scheduler->on_monitor = on_monitor;
    scheduler->monitor_context = poller;
}

bool ring_poller_deinit(struct ring_poller *poller) {
    poller->scheduler->on_monitor = NULL;
    lock_scope(&poller->lock);
    assert(list_is_empty(&poller->watched));
    return !poller->is_scheduled;
}

bool ring_poller_watch(struct ring_poller *poller, struct watched_ring *watched, const struct ring *ring,
                       uint64_t now) {
    lock_scope(&poller->lock);
    if (!list_is_empty(&watched->link))
        remove_ring(poller, watched);
    if (poller->count == MAX_WATCHED || !spin_budget_allows(&poller->spin_budget, now) ||
        (poller->is_scheduled && poller->is_stalled))
        return false;
    if (!poller->is_scheduled) {
        if (!scheduler_submit_if_idle(poller->scheduler, &poller->task))
            return false;
        poller->is_scheduled = poller->has_polled = true;
        poller->is_stalled = false;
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
        remove_ring(poller, watched);
}
