/* An actor is anything that has a mailbox: an isolate, a client's connection, a pool, a topic, another node.
 * Most actors own ports, through which others send to them.
 *
 * Any thread may send to an actor. Only one thread at a time runs it, and that thread is its *runner*. Only
 * the runner takes mail, opens and closes ports, sends, and makes requests, so much of the state needs no
 * lock. */
#pragma once

#include "daemon/actor/credentials.h"
#include "daemon/actor/mailbox.h"
#include "daemon/base/table.h"
#include "daemon/sched/scheduler.h"

struct actor;
struct address;
struct blocked_send;
struct send_attempt;

enum actor_state {
    ACTOR_OPEN,
    ACTOR_DEFERRING, /* blocked sends wait for the actor to accept or refuse each of them, and not for room */
    ACTOR_REFUSING,  /* it takes no new messages, for example because it is stopping */
    ACTOR_CLOSED,    /* others can no longer reach it, though its runner may still be running */
    ACTOR_DESTROYED, /* its runner has freed its mail, and only references keep the struct */
};

/* A byte limit, and how much of it is in use. */
struct capacity {
    uint64_t used, limit;
};

/* Such as `isolate 7 (counter.lua)` or `client 3 (isoport, pid 812)`, for errors and the log. */
struct actor_title {
    char text[160];
};

/* What an actor may do with a topic: subscribe to it and read its retained value, or clear that value. The
 * second is the right to send anything to the name. */
enum topic_right { TOPIC_READ, TOPIC_WRITE };

/* What differs between the kinds of actor. The lower layers know an actor only through this table. */
struct actor_ops {
    const char *noun;                  /* the kind, as users see it, such as "isolate" */
    void (*run)(struct task *task);    /* one turn on a thread; the scheduler calls it */
    void (*free)(struct actor *actor); /* when the last reference has gone */

    /* The other operations are optional. These seven are called with the actor's lock held. */

    /* Decides about a new message, and returns 0, one of the ADMIT_ answers or an error. It must change
     * nothing, since it is asked again before a send blocks. The default is admit_to_mailbox. Notifications
     * and forwarded messages bypass it. */
    int (*admit)(const struct send_attempt *attempt, struct fault *fault);
    /* Takes over a send that it has answered with ADMIT_DEFERRED, until blocked_send_end_deferred. Returns
     * false instead if out of memory. */
    bool (*defer)(struct blocked_send *blocked);
    /* There may be a new message, a blocked send, or room in a member. This must release the lock. The
     * default schedules the actor for a message. To run for a blocked send, an actor sets `wake_pending`. */
    void (*on_enqueue)(struct actor *actor);
    /* The limit that a blocked send has to fit within. The default is the mailbox's. */
    struct capacity (*capacity)(struct actor *actor);
    /* Sets and returns the error for a send to `port` that fails because the state is not ACTOR_OPEN. */
    int (*explain_refusal)(const struct port *port, struct fault *fault);
    /* Whether the actor has the right for this name. The default is that it has. */
    bool (*has_right)(struct actor *actor, enum topic_right right, const char *name, size_t size);
    /* Queues for `port` a topic's post that has room, and takes over one reference to the shared message.
     * Returns false instead if it needs a copy of its own, as it does by default. */
    bool (*add_shared)(struct port *port, struct message *shared);

    /* On the sender's runner, with no lock held: takes a post that it has answered with ADMIT_UNLOCKED. The
     * outcomes are those of send_post. After an error, the message is still the caller's. */
    int (*accept)(const struct send_attempt *attempt, struct blocked_send **blocked, struct fault *fault);

    /* On the sender's runner, with no lock held, for a sender that stops at a refusal: whether a post to this
     * address may follow the blocked one at once, because it will be refused if that is. The default is no.
     */
    bool (*may_follow)(const struct blocked_send *last, const struct address *to);

    /* For a proxy that makes calls of its own, and has no turns in which to take their results: this does the
     * work of request_end, on whichever thread calls that. It owns `value` and `text`. */
    void (*take_result)(struct request *call, int error, struct message *value, char *text);
    /* Such a proxy also gets the parts that a callee emits, with the errors of stream_emit. */
    int (*take_part)(struct request *call, struct value part, struct fault *fault);

    /* For a callee that relays calls, on its runner and with no lock held: a call that it has taken is
     * cancelled, or parts of it have been read (daemon/delivery/stream.h). It may have answered the call
     * since. */
    void (*on_call_change)(struct actor *callee, struct request *call);

    /* For a proxy, on any thread that holds no actor's lock: a call that may be in its mailbox has ended. */
    void (*on_queued_call_end)(struct actor *proxy);

    /* Whether its mail may hold descriptors. By default it may not. Only a proxy takes a lock in this. */
    bool (*accepts_descriptors)(struct actor *actor);

    /* Any thread may call this. The default gives the noun, the id and the name. */
    struct actor_title (*describe)(const struct actor *actor);
    /* Optional, for its runner or with the registry held. The file that has its code, or NULL. */
    const char *(*code_path)(struct actor *actor);

    /* With the registry held: the actor that has to make progress before this one can, or NULL. It serves to
     * find deadlocks. The default is the field `blocked_on`. */
    struct actor *(*waits_for)(struct actor *actor);
    /* With the registry held: whether nobody is behind its port, nor about to be. A new watch on the port
     * then fires at once, as if the port were closed. */
    bool (*is_abandoned)(struct actor *actor);
    /* With the registry held: which reserved or held names it may register. */
    struct name_privileges (*name_privileges)(struct actor *actor);

    bool runs_inline;        /* its turn never blocks, so any thread may run it (daemon/sched/scheduler.h) */
    bool is_proxy;           /* it holds messages only until it can forward them */
    bool has_no_backlog;     /* it forwards every message at once, so its mailbox is never reported as full */
    bool is_process;         /* it represents a process on this machine */
    bool is_daemon;          /* it acts for the daemon, so an isolate that it spawns has no parent */
    bool halts_when_blocked; /* it takes no message while one of its sends is blocked, so it can deadlock */
    bool calls_outlive_ports; /* it can still answer a call after it has closed the port that was called */
};

/* What an address leads to. `name` is NULL if the address was a port id. */
struct destination {
    struct port *port;
    struct name *name;
};

enum { ADDRESS_CACHE_SIZE = 4 };

/* What senders write, what the runner writes, and what both only read are each a cache line apart. */
struct actor {
    struct lock lock;

    /* Under the lock. */
    struct mailbox mailbox;
    bool scheduled;         /* it is queued in the scheduler, or running */
    bool wake_pending;      /* something other than mail needs the runner's attention */
    bool outcomes_only;     /* it went idle while taking only send outcomes, so other mail need not wake it */
    struct list requests;   /* its own requests that have not ended */
    struct pqueue timeouts; /* the deadlines of those requests */
    uint64_t timer_due;     /* when `timer` expires, or NEVER */
    struct list calls;      /* calls that it has taken and not answered */
    struct list ended_calls;       /* such calls that a close has ended; the runner may still point to them */
    struct request *changed_calls; /* such calls that have news for it (request_tell_callee); retained */
    struct list stalled_memberships; /* those whose proxies wait for room in this mailbox */

    /* Only the runner writes these. */
    struct list in_progress; /* messages that it has taken and not finished, oldest first */
    struct list results;     /* results that it has taken and not finished */
    struct list streams;     /* those of its calls that take parts, until it has finished them */
    size_t bytes_to_refund;  /* the cost of finished mail; the mailbox gets it back at the next take */
    size_t shared_to_refund; /* the part of that cost that was in blobs */
    uint32_t awaited;        /* its requests and timers whose results it has not finished */
    uint32_t blocked_sends;  /* its sends that have blocked, and whose outcome it has not taken */
    uint32_t keep_alive_ports;
    bool has_paused_ports;
    bool has_progressed; /* it has finished a message since the last refund */
    bool is_saturated;   /* it can start no new handler, but it still takes results */
    atomic_bool has_taken_named, has_finished_named;      /* any message that was sent to a name */
    _Atomic uint64_t received, sent;                      /* counts of messages, for listings */
    struct destination address_cache[ADDRESS_CACHE_SIZE]; /* retained; the most recently used is first */

    /* Under the registry. */
    uint32_t port_count, name_count, membership_count;
    size_t notification_bytes;   /* of the notifications that are prepared for it and not yet sent */
    struct table_entry entry;    /* in the broker's `isolates` or `clients` */
    struct list ports;           /* newest first */
    struct list linked_children; /* the isolates that are killed when it ends */

    _Atomic uint8_t state;       /* an enum actor_state; written under the lock, and only a hint without it */
    bool cancels_sends_on_close; /* once it closes, its blocked sends are never delivered; true for Lua */
    bool stops_at_refusal;       /* none of its posts may be accepted after one was refused; set before any */
    bool was_refused_late; /* it stops at a refusal, and has had one after a deferral; for the disk thread */
    atomic_uint references;
    atomic_uint slots;                  /* see daemon/delivery/request.h */
    _Atomic(struct actor *) blocked_on; /* if it halts when blocked: the receiver that it waits for */
    struct broker *broker;
    struct account *account; /* its holder's, retained, or the broker's; set before it holds any memory */
    const struct actor_ops *ops;
    struct identity identity;
    char *name; /* UTF-8, or NULL; set under the registry */
    struct task task;
    struct timer timer; /* for the earliest deadline of its requests and of the sends blocked on it */
    /* Retained; set before it sends. NULL unless it is a client, or an isolate that stems from one. */
    struct credentials *credentials;
};

static inline struct actor *actor_retain(struct actor *actor) {
    relaxed_add(&actor->references, 1);
    return actor;
}

/* Safe under any lock. */
void actor_release(struct actor *actor);

static inline enum actor_state actor_state(const struct actor *actor) {
    return relaxed_load(&actor->state);
}

/* Whether an error that goes to this actor may name the daemon's folders. */
bool actor_may_see_folders(const struct actor *actor);

static inline bool actor_has_right(struct actor *actor, enum topic_right right, const char *name,
                                   size_t size) {
    assert(lock_is_held(&actor->lock));
    return !actor->ops->has_right || actor->ops->has_right(actor, right, name, size);
}

static inline bool actor_accepts_descriptors(struct actor *actor) {
    return actor->ops->accepts_descriptors && actor->ops->accepts_descriptors(actor);
}

static inline bool actor_is_closed(const struct actor *actor) {
    return actor_state(actor) >= ACTOR_CLOSED;
}

static inline void actor_set_state(struct actor *actor, enum actor_state state) {
    assert(lock_is_held(&actor->lock));
    assert(!actor_is_closed(actor) || state == ACTOR_DESTROYED);
    relaxed_store(&actor->state, state);
}

/* For the runner, which has finished with the message: its room comes back at the next take. */
static inline void actor_refund_later(struct actor *actor, const struct message *message) {
    actor->bytes_to_refund += message_cost(message);
    if (message_has_blobs(message))
        actor->shared_to_refund += message_shared_cost(message);
}

/* For the runner, with the lock held: gives the mailbox back the room of finished mail. */
static inline void actor_refund_finished(struct actor *actor) {
    if (actor->shared_to_refund) {
        mailbox_refund_shared(&actor->mailbox, actor->account, actor->shared_to_refund);
        actor->bytes_to_refund -= actor->shared_to_refund;
        actor->shared_to_refund = 0;
    }
    mailbox_refund(&actor->mailbox, actor->account, actor->bytes_to_refund);
    actor->bytes_to_refund = 0;
}

/* For a runtime that keeps pointers in the `tag` and `context` fields of requests, ports and messages. */
static inline void *pointer_of(uint64_t tag) {
    return (void *)(uintptr_t)tag; // NOLINT(performance-no-int-to-ptr)
}

struct actor_title actor_title(const struct actor *actor);

/* Makes the actor run, even if it has no mail. Any thread may call it. */
void actor_wake(struct actor *actor);

/* Call this with the lock held, after adding mail of the given kind. It releases the lock, and schedules the
 * actor if that is idle and can take the mail. */
void actor_schedule_and_unlock(struct actor *actor, enum mail_filter added);

/* With the lock held: makes the actor's timer expire no later than `time`. */
void actor_arm_timer(struct actor *actor, uint64_t time);
