/* Everything that one daemon's actors share. */
#pragma once

#include "daemon/account/counters.h"
#include "daemon/account/limits.h"
#include "daemon/actor/cluster_hooks.h"
#include "daemon/actor/name.h"
#include "daemon/actor/port.h"
#include "daemon/base/log.h"
#include "daemon/isolate/restart_stats.h"
#include "daemon/trace/event_log.h"
#include "daemon/trace/sender_cache.h"
#include "daemon/trace/trace.h"

struct broker {
    struct limits limits;
    struct identity identity; /* on the daemon's own notices */
    uint64_t started;
    atomic_bool is_traced;               /* a hint; here, among what every sender reads and none writes */
    struct socket_driver *socket_driver; /* set before the first isolate starts */
    struct disk *disk;                   /* likewise; the file queues, opaque to core */
    struct cluster_hooks *abroad;        /* likewise; NULL without a cluster */
    const struct service *service;       /* opaque to core; for the runtimes */

    /* Guards who exists and who is tied to whom: the opening and closing of ports, names, watches and the
     * life cycle of actors. Sending does not take it, unless an isolate has to wait. */
    _Alignas(64) struct lock registry;
    struct table isolates, clients, watches, members_by_port, members_by_owner;
    struct careers careers;
    struct list kill_queue; /* isolates whose end is under way; a list, since each may take others with it */

    struct port_map ports;
    struct names names;
    _Alignas(64) struct account account;
    _Alignas(64) struct timer_queue timers;
    _Alignas(64) struct scheduler scheduler;

    _Atomic uint64_t last_id;                                        /* of actors */
    _Atomic uint64_t dead_letters, refused, refusals[OUTCOME_COUNT]; /* the last by code, negated */
    struct log_limiter refusal_log, error_log, print_log, uncaught_log, crowding_log;

    _Alignas(64) struct tracing tracing;
    struct event_log event_log;
    struct sender_cache sender_cache;
};

int broker_new(const struct limits *limits, unsigned max_workers, struct broker **out, struct fault *fault);

/* With the registry held: the living isolate or client with this id, or NULL. */
struct actor *broker_find_actor(struct broker *broker, uint64_t id);

/* With every client retired: kills the isolates and frees the broker. If a worker is still stuck at the
 * deadline it frees nothing and returns false, and the process can only exit. */
bool broker_free(struct broker *broker, uint64_t deadline);
