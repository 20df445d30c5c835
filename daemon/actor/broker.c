#include "daemon/actor/broker.h"

#include "daemon/account/eviction.h"

#include <inttypes.h>
#include <unistd.h>

enum { EVICTION_LOG_BURST = 100, EVICTION_LOG_PER_SECOND = 10 };

/* Ends one holder, and leaves the next to another turn of the event loop. */
static void evict(struct timer *timer, uint64_t now) {
    struct broker *broker = container_of(timer, struct broker, accounts.eviction);
    struct eviction eviction;
    registry_lock(broker);
    bool must_end = eviction_choose(&broker->accounts, &eviction);
    if (must_end)
        eviction.end(eviction.owner, eviction.why);
    registry_unlock(broker);
    if (!must_end)
        return;
    if (log_limiter_allows(&broker->eviction_log, EVICTION_LOG_BURST, EVICTION_LOG_PER_SECOND))
        log_with_drop_count(&broker->eviction_log, LOG_AS_ERROR, "%s", eviction.line);
    timer_arm(&broker->timers, timer, now + 1);
}

int broker_init(struct broker *broker, const struct limits *limits, unsigned max_workers,
                const struct observer *observer, struct fault *fault) {
    *broker = (struct broker){.limits = *limits,
                              .identity = {0, geteuid(), (uint32_t)getpid()},
                              .started = clock_now(),
                              .observer = observer};
    if (!timer_queue_init(&broker->timers) ||
        !scheduler_init(&broker->scheduler, &broker->timers, max_workers)) {
        fault_format(fault, ISO_E_LIMIT, "cannot make a timer or event descriptor: %m");
        timer_queue_deinit(&broker->timers);
        return fault->code;
    }
    lock_init(&broker->registry, LOCK_REGISTRY);
    list_init(&broker->kill_queue);
    list_init(&broker->deferred_jobs);
    port_map_init(&broker->ports);
    name_table_init(&broker->names);
    daemon_account_init(&broker->accounts, &broker->limits, &broker->timers, evict);
    dead_letter_log_init(&broker->dead_letter_log, &broker->timers);
    method_counts_init(&broker->method_counts);
    counters_clear();
    return 0;
}

struct post_counts broker_post_counts(struct broker *broker) {
    uint64_t counters[COUNTER_COUNT];
    counters_sum(counters);
    return (struct post_counts){counters[COUNTER_POSTS_ACCEPTED], counters[COUNTER_POSTS_FINISHED],
                                relaxed_load(&broker->dead_letters)};
}

static void check_post_counts(struct broker *broker) {
    struct post_counts posts = broker_post_counts(broker);
    if (posts.accepted != posts.finished + posts.dead_letters)
        log_error("%" PRIu64 " posts were accepted, but %" PRIu64 " finished and %" PRIu64
                  " became dead letters; this is a bug",
                  posts.accepted, posts.finished, posts.dead_letters);
    assert(posts.accepted == posts.finished + posts.dead_letters);
}

bool broker_deinit(struct broker *broker, uint64_t deadline) {
    /* The event loop no longer runs the timers, but only the monitor's timer gets a looping isolate off its
     * worker. */
    while (!scheduler_stop(&broker->scheduler, clock_now() + MILLISECOND)) {
        if (clock_now() > deadline)
            return false;
        timer_queue_run_due(&broker->timers);
    }
    dead_letter_log_deinit(&broker->dead_letter_log);
    method_counts_deinit(&broker->method_counts);
    stop_log_end(broker);
    check_post_counts(broker);
    uint64_t leaked = relaxed_load(&broker->account.total);
    if (leaked)
        log_error("%lld accounted bytes were never given back; this is a bug", (long long)leaked);
    assert(!broker->isolates.count && !broker->clients.count && !broker->watches.count);
    assert(!port_map_next(&broker->ports, &(uint64_t){0}) && !broker->names.table.count);
    daemon_account_deinit(&broker->accounts);
    scheduler_deinit(&broker->scheduler);
    timer_queue_deinit(&broker->timers);
    return true;
}

struct actor *broker_find_actor(struct broker *broker, uint64_t id) {
    assert(registry_is_held(broker));
    struct actor *isolate = table_get(&broker->isolates, hash_id(id), struct actor, entry);
    return isolate ? isolate : table_get(&broker->clients, hash_id(id), struct actor, entry);
}
