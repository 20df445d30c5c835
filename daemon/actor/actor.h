/* A handler is whatever owns ports: an isolate, a client, a hub or another node. Any thread may send to it.
 * One thread at a time runs it, its *runner*, and only the runner takes mail, opens and closes ports, sends
 * and makes requests.
 *
 * It ends in two steps. Any thread may *close* it, and it is then gone as far as others can tell, even if its
 * runner is stuck. Its runner then *retires* it, which frees what the runner may still have pointed to. */
#pragma once

#include "daemon/actor/mailbox.h"
#include "daemon/base/table.h"
#include "daemon/sched/scheduler.h"

struct handler;

struct handler_type {
    const char *noun; /* such as "isolate" */
    void (*run)(struct task *task);
    void (*free)(struct handler *handler);
    bool is_isolate, is_hub;
    bool is_internal; /* the daemon's own: a worker runs it, so that it can still retire after the loop has
                         ended */
};

/* What senders write, what the runner writes and what both only read are each a cache line apart. */
struct handler {
    struct lock lock;
    /* Under the lock. */
    struct mailbox mailbox;
    bool scheduled; /* queued in the pool, or running */
    bool poked;     /* something other than mail needs the runner's attention */
    bool deaf;      /* resting where normal mail cannot be taken, so that it need not wake */
    bool stopping;  /* refuses new messages */
    bool retired;
    struct list pending; /* outstanding requests */
    struct pqueue timeouts;
    uint64_t timer_due;
    struct list calls, ended_calls; /* given to this handler, and not answered */
    struct list stalled_members;    /* its own, whose hubs wait for room in its mailbox */

    /* The runner's. */
    struct list started; /* messages taken and not finished, oldest first */
    struct list results; /* likewise, requests */
    size_t credit;       /* the cost of finished mail, refunded at the next take */
    uint32_t awaited;    /* requests and timers whose results have not been finished */
    uint32_t set_aside;  /* admissions that have not been taken */
    uint32_t keep_alive_ports;
    bool is_holding;                     /* some of its ports are held */
    atomic_bool was_reached, has_served; /* it has taken, and finished, a message that was sent to a name */
    bool saturated;                      /* start no new handler; results and `receive` go on */
    _Atomic uint64_t received, sent;     /* messages, for listings */
    struct port *recent_port;            /* the last sent to, retained to spare a lookup */
    struct name *recent_name;            /* likewise */

    /* Under the registry. */
    uint32_t port_count, name_count;
    size_t notice_bytes; /* of notices for its ports that are not delivered yet */
    struct table_entry entry;
    struct list ports, linked_children;

    atomic_bool closed; /* set under the lock and the registry */
    atomic_uint references;
    atomic_uint slots;                  /* against the `requests` limit */
    uint32_t membership_count;          /* of hubs; under the registry */
    _Atomic(struct handler *) waits_on; /* whose mailbox an isolate waits for; followed under the registry */
    struct broker *broker;
    struct account *account; /* the broker's, or a share, which it owns, set before it holds anything */
    const struct handler_type *type;
    struct identity identity;
    char *name; /* UTF-8, or NULL; set under the registry */
    struct task task;
    struct timer timer;
};

/* Gives it an id and one reference, which retiring drops. It starts out scheduled, with the caller as its
 * runner. Nobody else can find it until it is in one of the broker's tables. */
void handler_init(struct handler *handler, struct broker *broker, const struct handler_type *type,
                  uint32_t uid, uint32_t pid);

static inline struct handler *handler_retain(struct handler *handler) {
    relaxed_add(&handler->references, 1);
    return handler;
}

void handler_release(struct handler *handler);

static inline bool handler_is_closed(struct handler *handler) {
    /* A hint without the lock, exact with it. */
    return relaxed_load(&handler->closed);
}

/* For a runtime that keeps addresses in core's `tag` and `context` fields. */
static inline void *pointer_of(uint64_t tag) {
    return (void *)(uintptr_t)tag; // NOLINT(performance-no-int-to-ptr)
}

/* `isolate 7 (counter.lua)` or `client 3 (isoport, pid 812)`, for errors and the log. */
struct handler_title {
    char text[160];
};
struct handler_title handler_title(const struct handler *handler);

/* Any thread: has the runner look at the handler again. */
void handler_poke(struct handler *handler);

/* With the lock held, after queueing mail. Unlocks, and schedules the handler if it needs it. */
void handler_wake_and_unlock(struct handler *handler, enum reach needed);

/* With the lock held: has the handler's deadlines looked at by `time`. */
void actor_arm_timer(struct handler *handler, uint64_t time);

enum take { TAKE_MAIL, TAKE_POKED, TAKE_EMPTY };

/* Runner: takes the next mail within reach, unless the handler was poked since the last take. With `rest`,
 * TAKE_EMPTY ends the turn: another thread may be running the handler already, or may have freed it. */
enum take handler_take(struct handler *handler, enum reach reach, bool rest, struct mail **mail);

/* Runner: whether the queues hold anything. */
bool handler_has_mail(struct handler *handler);

/* Runner: whether any of that is a message, rather than a result. */
bool handler_has_messages(struct handler *handler);

/* Runner: the message's event has ended. Frees it and its room, and fails its call if that is unanswered. */
void handler_finish(struct handler *handler, struct message *message);

/* Runner: frees the room of a message that it took, and leaves the message for the caller to free. */
void handler_keep(struct handler *handler, struct message *message);

/* Runner: a message that it took will never be handled after all, and is a dead letter. */
void handler_abandon(struct handler *handler, struct message *message);

/* Any thread, with the registry held: closes its ports and names, ends the calls that it owes, and tells
 * its watchers `reason`, in that order. */
void handler_close(struct handler *handler, const char *reason);

/* Runner, after the close, with no lock held: frees its ports, mail and requests, and drops its reference. */
void handler_retire(struct handler *handler);
