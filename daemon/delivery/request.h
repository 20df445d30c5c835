/* Something that an actor waits for: a call, a lookup, a timer or a spawn. It ends exactly once, and then
 * is itself the mail that says so, which is why an ending is never refused for room.
 *
 * The owner's runner sets `tag` to whatever finds its way back to the waiter. The pointer is good until the
 * runner calls request_finish, or retires the owner. */
#pragma once

#include "daemon/actor/actor.h"

enum request_kind {
    REQUEST_CALL,
    REQUEST_LOOKUP,
    REQUEST_SPAWN, /* ends when an isolate has loaded, or started */
    REQUEST_RUN,   /* ends with an isolate's outcome */
    REQUEST_WORK,  /* done for it elsewhere, such as reading a file; a failure brings its own text */
    REQUEST_TIMER,
    REQUEST_IDLE, /* core's own: an isolate may have been idle long enough to tidy up */
};

struct request {
    struct mail mail; /* linked in the owner's `pending`, then in its queue */
    uint64_t tag;
    enum request_kind kind;

    /* The ending, for the owner to read once it has taken the mail. */
    int error;
    struct message *value; /* the reply, or with an error the callee's data; may be NULL */
    char *text;            /* the callee's error message; may be NULL */
    uint64_t port;         /* the port that was called or found */

    bool is_taken;
    size_t charge;       /* of the ending, in the owner's mailbox */
    struct actor *owner; /* retained */
    atomic_uint references, state;
    struct pqueue_node deadline;
    int64_t timeout_ms;
    uint64_t began;        /* of a call, by the coarse clock */
    struct list link;      /* among a callee's calls, or a name's waiters */
    struct member *member; /* whose work a call is, once taken; under the callee's lock */
    union {
        struct name *awaited_name; /* a lookup's; under the registry */
        struct actor *held_up;     /* a call's callee, if that waits for it to end; under the owner's lock */
    };
    uint8_t name_size;
    char name[]; /* what was called or looked up, if it was by name; ends in a NUL */
};

enum request_state {
    REQUEST_ENDED = 1,
    REQUEST_DELIVERED = 2, /* a call that its callee has taken */
    REQUEST_SET_ASIDE = 4, /* a call that waits for room under `send_timeout` */
};

/* Runner: frees a result that it has taken, or cancels a request at any point before that, so that its
 * result never comes. */
void request_finish(struct request *request);

/* The reply, or nil. */
static inline struct value request_value(const struct request *request) {
    return request->value ? message_value(request->value) : VALUE_NIL;
}

/* For a result with an error: its code and a sentence. A callee's own, uncut, is in `text`. */
void request_explain(const struct request *request, struct fault *fault);

/* Whether the callee of a call that has ended ever saw it. */
bool request_was_delivered(struct request *request);

/* Runner: a request that ends without error at `time`, and never earlier. Timers end by time, then in the
 * order of their making; one for time 0 is queued at once. It takes no slot: the caller accounts for it. */
int request_timer(struct actor *owner, uint64_t time, struct request **out, struct fault *fault);

/* For the rest of core. */

/* Runner: not yet outstanding. */
int request_new(struct actor *owner, enum request_kind kind, const char *name, size_t name_size,
                struct request **out, struct fault *fault);

/* Runner: makes it outstanding, to time out at `time`. */
void request_begin(struct request *request, uint64_t time);

/* Any thread that holds a reference, and no actor's lock. Takes `value` and `text`, which may be NULL.
 * Does nothing more if the request has ended already. */
void request_end(struct request *request, int error, struct message *value, char *text);

void request_end_with_port(struct request *request, uint64_t port);
void request_expire_due(struct actor *owner, uint64_t now);

/* A slot is a place in the actor's mailbox that is promised in advance, against the `requests` limit. */
int slot_reserve(struct actor *actor, struct fault *fault);
void slot_release(struct actor *actor);

static inline struct request *request_retain(struct request *request) {
    relaxed_add(&request->references, 1);
    return request;
}

void request_release(struct request *request);
