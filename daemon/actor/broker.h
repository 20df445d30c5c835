/* Everything that the actors of one daemon share. */
#pragma once

#include "daemon/account/counters.h"
#include "daemon/account/holder.h"
#include "daemon/actor/dead_letter_log.h"
#include "daemon/actor/method_counts.h"
#include "daemon/actor/name.h"
#include "daemon/actor/observer.h"
#include "daemon/actor/port.h"
#include "daemon/actor/port_map.h"
#include "daemon/actor/stop_log.h"

/* What the lower layers know of the daemon's stop (daemon/server/shutdown.h), once `is_stopping` is set. */
struct stop_state {
    _Atomic uint64_t hooks_are_due; /* from this time, no work should hold up a stop hook */
    atomic_bool has_new_hook;       /* an isolate has set a stop hook since they were put in order */
    struct loss_counts losses_before;
};

struct broker {
    struct limits limits;
    struct identity identity; /* the sender of the daemon's own messages */
    uint64_t started;
    atomic_bool has_tracers; /* a hint; it is here among the fields that every sender reads and none writes */
    atomic_bool is_stopping; /* the daemon takes no new work from outside; set under the registry */
    const struct observer *observer;

    /* The higher layers keep their state behind these. Each is set before the first actor starts. */
    struct tracing *tracing;
    struct event_log *event_log;
    struct sender_cache *sender_cache;
    struct socket_driver *socket_driver;
    struct fs_scheduler *fs_scheduler;
    struct disk *disk;
    struct exchange *exchange;
    const struct hub_ops *topic_ops;
    struct queue_table *queues;
    struct cluster_hooks *cluster; /* NULL without a cluster */
    const struct service *service;

    /* The registry is the lock for what exists and how it is connected: actors, ports, names, memberships and
     * watches. A local, untraced send takes it only if an isolate has to block. Use it
     * through registry_lock. */
    _Alignas(64) struct lock registry;
    struct table isolates, clients; /* of actors, by id */
    struct table watches;
    struct table stores;                          /* those that are open, by name */
    bool are_stores_closed;                       /* the disk is about to close */
    struct list kill_queue;                       /* isolates that end before the registry is released */
    void (*before_unlock)(struct broker *broker); /* NULL unless there is such work left to do */
    size_t registry_spent;                        /* the work of the present hold (daemon/actor/deferred.h) */
    struct list deferred_jobs;
    uint64_t kill_jobs_begun, kill_jobs_done; /* the deferred jobs that kill isolates */
    struct task deferred_task;
    bool is_deferred_task_scheduled;

    struct port_map ports;
    struct name_table names;
    _Alignas(64) union {
        struct daemon_account accounts;
        struct account account; /* short for accounts.account */
    };
    _Alignas(64) struct timer_queue timers;
    _Alignas(64) struct scheduler scheduler;

    _Atomic uint64_t last_id;                                        /* of actors */
    _Atomic uint64_t dead_letters, refused, refusals[OUTCOME_COUNT]; /* refusals[-code] counts each error */
    atomic_bool has_topic_backlog; /* a task still has posts to copy to subscribers */
    atomic_size_t
        undestroyed_isolates; /* those in `isolates`, and those that are being spawned or have ended */
    struct log_limiter refusal_log, error_log, print_log, uncaught_log, bug_log, crowding_log, eviction_log;
    struct dead_letter_log dead_letter_log;
    struct stop_state stop;
    struct method_counts_table method_counts;
};

int broker_init(struct broker *broker, const struct limits *limits, unsigned max_workers,
                const struct observer *observer, struct fault *fault);

/* Call this when every actor is closed and the event loop has ended. It waits for the actors' last turns, and
 * frees the broker's resources. If a worker is still busy at the deadline, it frees nothing and returns
 * false, and the process can only exit. */
bool broker_deinit(struct broker *broker, uint64_t deadline);

/* What has become of the accepted posts. Those that are in neither of the last two counts are still on their
 * way. The counts are not read at one instant, so they add up only while no message moves. */
struct post_counts {
    uint64_t accepted, finished, dead_letters;
};

struct post_counts broker_post_counts(struct broker *broker);

/* With the registry held: the living isolate or client with this id, or NULL. */
struct actor *broker_find_actor(struct broker *broker, uint64_t id);

static inline bool broker_is_stopping(const struct broker *broker) {
    return relaxed_load(&broker->is_stopping);
}

static inline struct broker *registry_lock(struct broker *broker) {
    lock_acquire(&broker->registry);
    return broker;
}

static inline void registry_unlock(struct broker *broker) {
    if (broker->before_unlock)
        broker->before_unlock(broker);
    assert(list_is_empty(&broker->kill_queue));
    broker->registry_spent = 0;
    lock_release(&broker->registry);
}

static inline void registry_unlock_scoped(struct broker **broker) {
    registry_unlock(*broker);
}

/* Holds the registry until the end of the enclosing block. */
#define registry_scope(of) \
    __attribute__((cleanup(registry_unlock_scoped), unused)) struct broker *scope_registry = registry_lock(of)

#define registry_is_held(broker) lock_is_held(&(broker)->registry)
