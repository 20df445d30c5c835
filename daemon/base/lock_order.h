/* The one order in which the daemon takes its locks. A build with assertions checks every acquisition. */
#pragma once

#include <assert.h>
#include <stdbool.h>

/* A thread may wait for a lock only if its rank is higher than that of every lock that the thread holds. So
 * no thread holds two locks of one rank, such as those of two actors. */
enum lock_rank {
    LOCK_SETTINGS = 1, /* the configuration in force; held while it is reloaded */
    LOCK_LISTENER,     /* the daemon's listening socket */
    LOCK_BRIDGE,       /* all state about other nodes */
    LOCK_REGISTRY,     /* which actors, ports, names and watches exist */
    LOCK_STORE,        /* whether a store is closed; held to submit its writes */
    LOCK_JOB_WAITERS,  /* which requests wait for which jobs */
    LOCK_NAME_TABLE,
    LOCK_PORT_MAP, /* one shard */
    LOCK_TOPIC,    /* the hub of a topic */
    LOCK_EXCHANGE, /* all subscriptions, retained values and captures */
    LOCK_PROXY,    /* the mailbox of any other hub, such as a pool */
    LOCK_SOCKET_DRIVER,
    LOCK_SOCKET, /* one socket of an isolate */
    LOCK_RING_POLLER,
    LOCK_ACTOR, /* the mailbox of any other actor */
    LOCK_TRACING,
    LOCK_FILE_QUEUES,
    LOCK_DISK,    /* the tasks that wait for the disk thread */
    LOCK_NATS_IO, /* the connection to NATS */
    LOCK_SCHEDULER,
    LOCK_TIMERS,
    LOCK_LEAF, /* any lock under which only the log's are taken */
    LOCK_LOG_CALLER,
    LOCK_LOG,
};

#ifdef NDEBUG
#define lock_order_check(rank) ((void)0)
#define lock_order_add(lock, rank) ((void)0)
#define lock_order_remove(lock) ((void)0)
#else
/* Aborts unless this thread may wait for a lock of this rank. */
void lock_order_check(enum lock_rank rank);

/* These record that this thread has taken, or is about to release, the lock at this address. */
void lock_order_add(const void *lock, enum lock_rank rank);
void lock_order_remove(const void *lock);

/* For assertions about what this thread holds. */
bool lock_is_held(const void *lock);
bool holds_no_lock_from(enum lock_rank rank); /* of this rank or a higher one */
#endif
