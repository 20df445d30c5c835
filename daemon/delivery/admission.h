/* Admission: whether mail may enter a mailbox, and how it enters. Everything here needs the
 * receiver's lock. */
#pragma once

#include "daemon/actor/broker.h"

/* How much of a mailbox some mail may use. */
enum admission_class {
    ADMISSION_NORMAL,      /* up to mailbox_size, and never ahead of a blocked send */
    ADMISSION_OUT_OF_TURN, /* for a deferring receiver: up to mailbox_size, and may pass the wait queue */
    ADMISSION_UNBLOCKED,   /* the oldest blocked send: up to the receiver's capacity */
    ADMISSION_OVERFLOW,    /* mail whose sender can never wait, such as a reply: up to twice mailbox_size */
    ADMISSION_RESERVED,    /* mail that is bounded in some other way, such as by a slot: it always fits */
};

enum room { ROOM_OK, ROOM_MAILBOX_FULL, ROOM_OVER_QUOTA };

static inline struct capacity actor_capacity(struct actor *actor) {
    return actor->ops->capacity ? actor->ops->capacity(actor)
                                : (struct capacity){actor->mailbox.used, actor->broker->limits.mailbox_size};
}

/* The one rule for whether `cost` more bytes fit in a mailbox. */
static inline __attribute__((always_inline)) bool fits_mailbox(struct actor *receiver,
                                                               enum admission_class class, size_t cost) {
    assert(lock_is_held(&receiver->lock));
    /* A blocked send always fits in an empty receiver, whose capacity may be less than one message. */
    if (class == ADMISSION_UNBLOCKED) {
        struct capacity capacity = actor_capacity(receiver);
        return !capacity.used || capacity.used + cost <= capacity.limit;
    }
    uint64_t needed = (uint64_t)receiver->mailbox.used + cost, limit = receiver->broker->limits.mailbox_size;
    if (class == ADMISSION_OVERFLOW)
        return needed / 2 < limit;
    return class == ADMISSION_RESERVED || (needed <= limit && (class == ADMISSION_OUT_OF_TURN ||
                                                               list_is_empty(&receiver->mailbox.wait_queue)));
}

static inline bool fits_quota(struct actor *receiver, size_t cost) {
    return !account_is_quota(receiver->account) || account_has_room(receiver->account, cost);
}

/* Checks the mailbox and then the quota. Reserved mail skips the quota because it is paid for already, and a
 * blocked send skips it because it passed the quota before it blocked. */
static inline enum room check_room(struct actor *receiver, enum admission_class class, size_t cost) {
    if (!fits_mailbox(receiver, class, cost))
        return ROOM_MAILBOX_FULL;
    bool is_exempt = class == ADMISSION_RESERVED || class == ADMISSION_UNBLOCKED;
    return is_exempt || fits_quota(receiver, cost) ? ROOM_OK : ROOM_OVER_QUOTA;
}

/* A new message, as it is offered to its receiver. */
struct send_attempt {
    struct actor *sender; /* NULL for the daemon itself */
    struct message *message;
    enum admission_class class; /* normal or overflow */
    bool can_block;
    bool can_defer;       /* the sender can take a later answer, even if it will not wait for room */
    bool has_own_timeout; /* the sender gave a timeout, so send_timeout does not apply */
    bool is_by_name;
    bool is_optional; /* it is no error if nobody holds the name */
    int64_t timeout_ms;
};

/* A receiver's answer that it cannot take the message yet. The send then blocks, or fails if it cannot. */
enum { ADMIT_LATER = 1 };

/* A receiver's answer that it has room, but accepts or refuses the message later, such as after a commit. To
 * the sender that is a blocked send, which has no deadline. */
enum { ADMIT_DEFERRED = 2 };

/* A receiver's answer that its operation `accept` takes the post, once its lock is released. */
enum { ADMIT_UNLOCKED = 3 };

/* These set an error and return its code. explain_refusal is for a port or an owner that is not open. */
__attribute__((cold)) int explain_refusal(const struct port *port, struct fault *fault);
__attribute__((cold)) int explain_over_quota(const struct actor *receiver, struct fault *fault);
/* This one needs no lock. `detail` ends the sentence. */
__attribute__((cold)) int explain_full(const struct actor *receiver, const char *detail, struct fault *fault);

/* Returns ISO_E_TOO_LARGE if even an empty mailbox has no room for the message. It needs no lock. */
int check_fits_any_mailbox(struct broker *broker, const struct message *message, struct fault *fault);

#define NO_PROGRESS ", and it has finished no message within send_timeout"

/* The default for actor_ops.admit. Returns 0 if the message may be queued now, ADMIT_LATER, or an error. */
static inline __attribute__((always_inline)) int admit_to_mailbox(const struct send_attempt *attempt,
                                                                  struct fault *fault) {
    const struct port *port = attempt->message->port;
    struct actor *receiver = port->owner;
    if (relaxed_load(&port->closed) || actor_state(receiver) != ACTOR_OPEN)
        return explain_refusal(port, fault);
    enum admission_class class = attempt->class == ADMISSION_OVERFLOW ? ADMISSION_OVERFLOW : ADMISSION_NORMAL;
    if (!fits_quota(receiver, message_cost(attempt->message))) /* first, since waiting would not help */
        return explain_over_quota(receiver, fault);
    if (receiver->mailbox.fail_fast && !attempt->has_own_timeout && class == ADMISSION_NORMAL)
        return explain_full(receiver, NO_PROGRESS, fault);
    return fits_mailbox(receiver, class, message_cost(attempt->message)) ? 0 : ADMIT_LATER;
}

/* The error that a send to the port would get because its owner is in the state ACTOR_REFUSING, or else 0.
 * Unlike the rest, this takes the lock itself. */
int check_refusing(struct port *port, struct fault *fault);

/* Warns in the log once when a mailbox fills up. */
__attribute__((cold)) void warn_if_crowded(struct actor *sender, const struct message *message);

static inline __attribute__((always_inline)) void push_and_warn(struct actor *sender,
                                                                struct message *message) {
    struct actor *receiver = message->port->owner;
    struct mailbox *mailbox = &receiver->mailbox;
    assert(lock_is_held(&receiver->lock) && !relaxed_load(&message->port->closed));
    mailbox_push(mailbox, receiver->account, message);
    if (mailbox->is_crowded || mailbox->used > relaxed_load(&receiver->broker->limits.mailbox_size) / 4 * 3)
        warn_if_crowded(sender, message);
}

/* Counts and traces a new message that its receiver has accepted. `sender` may be NULL. */
static inline __attribute__((always_inline)) void count_accepted(struct actor *sender,
                                                                 const struct message *message) {
    _Atomic uint64_t *counters = this_thread_counters();
    counter_add_in(counters, COUNTER_MESSAGES, 1);
    counter_add_in(counters, COUNTER_POSTS_ACCEPTED, message_is_counted(message));
    counter_add_in(counters, COUNTER_BYTES, (uint64_t)message->size + message->referenced_size);
    TRACE(message->port->owner->broker, on_accept, sender, message);
}

/* Does the same for a message that never enters a mailbox. */
static inline void count_accepted_unqueued(struct actor *sender, const struct message *message) {
    count_accepted(sender, message);
    counter_add(COUNTER_DEQUEUED, 1);
}

/* Queues, counts and traces a new message that was admitted. `sender` may be NULL. */
static inline __attribute__((always_inline)) void enqueue_new(struct actor *sender, struct message *message) {
    count_accepted(sender, message);
    push_and_warn(sender, message);
}

/* Queues for `port` a message that a proxy accepted earlier, and has now forwarded. */
static inline void enqueue_forwarded(struct port *port, struct message *message) {
    message->port = port;
    message->to = port->id;
    counter_add(COUNTER_REQUEUED, 1);
    TRACE(port->owner->broker, on_forward, message);
    push_and_warn(NULL, message);
}

/* Tells the receiver of what was queued for it, and releases its lock. */
static inline void notify_and_unlock(struct actor *receiver) {
    if (receiver->ops->on_enqueue)
        receiver->ops->on_enqueue(receiver);
    else
        actor_schedule_and_unlock(receiver, ALL_MAIL);
}
