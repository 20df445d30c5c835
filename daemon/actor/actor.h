/* An actor is whatever owns ports: an isolate, a client, a hub or another node. Any thread may send to it.
 * One thread at a time runs it, its *runner*, and only the runner takes mail, opens and closes ports, sends
 * and makes requests.
 *
 * It ends in two steps. Any thread may *close* it, and it is then gone as far as others can tell, even if its
 * runner is stuck. Its runner then *retires* it, which frees what the runner may still have pointed to. */
#pragma once

#include "daemon/actor/mailbox.h"
#include "daemon/base/table.h"
#include "daemon/sched/scheduler.h"

struct actor;

struct actor_ops {
    const char *noun; /* such as "isolate" */
    void (*run)(struct task *task);
    void (*free)(struct actor *actor);
    bool is_isolate, is_hub;
    bool is_internal; /* the daemon's own: a worker runs it, so that it can still retire after the loop has
                         ended */
};

/* What senders write, what the runner writes and what both only read are each a cache line apart. */
struct actor {
    struct lock lock;
    /* Under the lock. */
    struct mailbox mailbox;
    bool scheduled;    /* queued in the pool, or running */
    bool wake_pending; /* something other than mail needs the runner's attention */
    bool control_only; /* resting where normal mail cannot be taken, so that it need not wake */
    bool stopping;     /* refuses new messages */
    bool retired;
    struct list pending; /* outstanding requests */
    struct pqueue timeouts;
    uint64_t timer_due;
    struct list calls, ended_calls; /* given to this actor, and not answered */
    struct list stalled_members;    /* its own, whose hubs wait for room in its mailbox */

    /* The runner's. */
    struct list started; /* messages taken and not finished, oldest first */
    struct list results; /* likewise, requests */
    size_t credit;       /* the cost of finished mail, refunded at the next take */
    uint32_t awaited;    /* requests and timers whose results have not been finished */
    uint32_t set_aside;  /* admissions that have not been taken */
    uint32_t keep_alive_ports;
    bool is_holding; /* some of its ports are held */
    atomic_bool has_taken_named,
        has_finished_named;          /* it has taken, and finished, a message that was sent to a name */
    bool saturated;                  /* start no new actor; results and `receive` go on */
    _Atomic uint64_t received, sent; /* messages, for listings */
    struct port *recent_port;        /* the last sent to, retained to spare a lookup */
    struct name *recent_name;        /* likewise */

    /* Under the registry. */
    uint32_t port_count, name_count;
    size_t notification_bytes; /* of notices for its ports that are not delivered yet */
    struct table_entry entry;
    struct list ports, linked_children;

    atomic_bool closed; /* set under the lock and the registry */
    atomic_uint references;
    atomic_uint slots;                  /* against the `requests` limit */
    uint32_t membership_count;          /* of hubs; under the registry */
    _Atomic(struct actor *) blocked_on; /* whose mailbox an isolate waits for; followed under the registry */
    struct broker *broker;
    struct account *account; /* the broker's, or a share, which it owns, set before it holds anything */
    const struct actor_ops *ops;
    struct identity identity;
    char *name; /* UTF-8, or NULL; set under the registry */
    struct task task;
    struct timer timer;
};

/* Gives it an id and one reference, which retiring drops. It starts out scheduled, with the caller as its
 * runner. Nobody else can find it until it is in one of the broker's tables. */
void actor_init(struct actor *actor, struct broker *broker, const struct actor_ops *type, uint32_t uid,
                uint32_t pid);

static inline struct actor *actor_retain(struct actor *actor) {
    relaxed_add(&actor->references, 1);
    return actor;
}

void actor_release(struct actor *actor);

static inline bool actor_is_closed(struct actor *actor) {
    /* A hint without the lock, exact with it. */
    return relaxed_load(&actor->closed);
}

/* For a runtime that keeps addresses in core's `tag` and `context` fields. */
static inline void *pointer_of(uint64_t tag) {
    return (void *)(uintptr_t)tag; // NOLINT(performance-no-int-to-ptr)
}

/* `isolate 7 (counter.lua)` or `client 3 (isoport, pid 812)`, for errors and the log. */
struct actor_title {
    char text[160];
};
struct actor_title actor_title(const struct actor *actor);

/* Any thread: has the runner look at the actor again. */
void actor_wake(struct actor *actor);

/* With the lock held, after queueing mail. Unlocks, and schedules the actor if it needs it. */
void actor_schedule_and_unlock(struct actor *actor, enum mail_filter needed);

/* With the lock held: has the actor's deadlines looked at by `time`. */
void actor_arm_timer(struct actor *actor, uint64_t time);

enum take_result { TAKE_MAIL, TAKE_WOKEN, TAKE_EMPTY };

/* Runner: takes the next mail within reach, unless the actor was wake_pending since the last take. With
 * `rest`, TAKE_EMPTY ends the turn: another thread may be running the actor already, or may have freed it. */
enum take_result actor_take_mail(struct actor *actor, enum mail_filter reach, bool rest, struct mail **mail);

/* Runner: whether the queues hold anything. */
bool actor_has_mail(struct actor *actor);

/* Runner: whether any of that is a message, rather than a result. */
bool actor_has_messages(struct actor *actor);

/* Runner: the message's event has ended. Frees it and its room, and fails its call if that is unanswered. */
void actor_finish_message(struct actor *actor, struct message *message);

/* Runner: frees the room of a message that it took, and leaves the message for the caller to free. */
void actor_detach_message(struct actor *actor, struct message *message);

/* Runner: a message that it took will never be handled after all, and is a dead letter. */
void actor_abandon_message(struct actor *actor, struct message *message);

/* Any thread, with the registry held: closes its ports and names, ends the calls that it owes, and tells
 * its watchers `reason`, in that order. */
void actor_close(struct actor *actor, const char *reason);

/* Runner, after the close, with no lock held: frees its ports, mail and requests, and drops its reference. */
void actor_destroy(struct actor *actor);
