/* A request is something that an actor waits for: a call, a lookup, a timer or a spawn. It ends exactly once.
 * The struct itself then goes into its owner's mailbox as the result, so a result always arrives. A large
 * value may not fit, and the result is then an error. A pointer to a request is valid until the owner's
 * runner calls request_finish or actor_destroy. */
#pragma once

#include "daemon/actor/broker.h"
#include "daemon/delivery/stream_state.h"

enum request_kind {
    REQUEST_CALL,
    REQUEST_LOOKUP,
    REQUEST_SPAWN, /* ends when an isolate has loaded, or started */
    REQUEST_RUN,   /* ends with an isolate's outcome */
    REQUEST_WORK,  /* work that is done elsewhere, such as reading a file; a failure brings its own text */
    REQUEST_TIMER,
    REQUEST_CANCEL_WAIT, /* see cancel_wait.h */
    REQUEST_INTERNAL,    /* a timer that the runtime never sees, and that does not count as awaited */
};

enum request_state {
    REQUEST_ENDED = 1,
    REQUEST_DELIVERED = 2, /* the callee has taken the call */
    REQUEST_BLOCKED = 4,   /* the call's message is a blocked send, with the default timeout */
    REQUEST_ANSWERED = 8,  /* the callee has ended the call ahead of its reply, which is therefore not late */
    REQUEST_CANCELLED = 16, /* the call has ended while its callee had it, and not by that callee's doing */
    REQUEST_STREAMING = 32, /* the call is known to be a stream */
    REQUEST_TIMED_OUT = 64, /* its deadline has ended it */
};

struct request {
    struct mail mail; /* in the owner's `requests` until it ends, and then in the owner's mailbox */
    uint64_t tag;     /* for the owner's runner, to find the code that waits for the result */
    enum request_kind kind;

    /* The result. The owner reads it once it has taken the mail. */
    int error;
    struct message *value; /* the reply, or with an error the callee's data; may be NULL */
    char *text;            /* the callee's error message; may be NULL */
    char *error_name;      /* see call_name_failure; read it only through request_error_name */
    uint64_t port;         /* the port that was called or found */

    bool is_taken;
    bool was_refused;  /* a call whose send has failed at once, and which a trace shows as nothing more */
    bool was_searched; /* for the owner's runner, like `by_tag`, which serves to find a request by its tag */
    bool has_news;     /* it is in its callee's `changed_calls`; under that actor's lock */
    uint32_t attempt;  /* of the job `job_id`, from 1 */
    size_t charge;     /* the bytes that the result takes in the owner's mailbox */
    struct actor *owner; /* retained */
    atomic_uint references;
    atomic_uint state; /* bits of enum request_state */
    struct pqueue_node deadline;
    int64_t timeout_ms;
    uint64_t began;   /* of a call, by the coarse clock */
    struct list link; /* in the callee's `calls`, or among the waiters for a name or a job */
    void (*on_finish)(struct request *request); /* optional; request_finish calls it first */
    /* Moved from a call's message when that is taken; under the callee's lock. */
    struct membership *membership;
    union {
        struct name *awaited_name; /* of a lookup; under the registry */
        struct actor *callee;      /* of a call that is delivered and has not ended; under the owner's lock */
        struct request *awaited_call; /* retained, of a wait for room or for a cancellation */
        uint64_t awaited_job; /* of work that waits for the job with this id; for the owner's runner */
    };
    uint64_t callee_tag;                               /* of a call, for its callee's runner; at first 0 */
    struct stream *stream;                             /* NULL unless it is a call whose caller takes parts */
    _Atomic(struct method_counts *) counts;            /* of a call, once it has passed an interface */
    struct held_descriptors *_Atomic held_descriptors; /* of a call that is not taken (descriptors.h) */
    struct list *cancel_waits; /* of a call, for its callee's runner: a headless list (cancel_wait.h) */
    struct request *next_changed;
    struct table_entry by_tag;
    struct blocked_send *blocked; /* of a client's call that waits for room; for the owner's runner */
    uint64_t job_id;              /* of a call that is an attempt at a queue's job; otherwise 0 */
    bool is_posted;               /* that job came from a post, so its sender expects no result */
    bool is_timed;                /* that attempt fails if it runs past its queue's timeout */
    bool is_captured;             /* that job came from a publish, so only administrators see it */
    bool is_by_name;              /* a call to a proxy's id has a name too, but not this */
    bool is_watched;              /* the call has had one of `cancel_waits`; for its callee's runner */
    uint8_t name_size, method_size;
    char name[]; /* the name that was called or looked up, if any, then a NUL, then a call's method */
};

/* For the owner's runner. */

/* With the registry held: makes a request that ends when the work that is deferred now has been done
 * (daemon/actor/deferred.h). */
int request_after_deferred_work(struct actor *owner, struct request **out, struct fault *fault);

/* Makes a request that has not begun. */
int request_new(struct actor *owner, enum request_kind kind, const char *name, size_t name_size,
                struct request **out, struct fault *fault);

/* Makes a call for the message, which has not begun. */
int request_new_call(struct actor *owner, const struct message *message, struct request **out,
                     struct fault *fault);

/* From now on the request can end. It times out at `time`, which may be NEVER. */
void request_begin(struct request *request, uint64_t time);

/* Makes and begins a REQUEST_WORK, which times out at `time`. */
int request_begin_work(struct actor *owner, uint64_t time, struct request **out, struct fault *fault);

/* Begins a request that ends without error at `time`, and never earlier. Timers end in the order of their
 * times, then of their making. One for time 0 ends at once. A timer takes no slot, so the caller accounts for
 * it. */
int request_timer(struct actor *owner, uint64_t time, struct request **out, struct fault *fault);

/* Frees a result that the runner has taken. If no result has been taken, it cancels the request instead. */
void request_finish(struct request *request);

/* The reply, or nil. */
static inline struct value request_value(const struct request *request) {
    return request->value ? message_value(request->value) : VALUE_NIL;
}

/* The name that the callee gave to its failure, or NULL. */
static inline const char *request_error_name(const struct request *request) {
    return request->error == ISO_E_FAILED ? request->error_name : NULL;
}

/* Gives the code and a sentence for a result that is an error. The callee's own text, uncut, is in `text`. */
void request_explain(const struct request *request, struct fault *fault);

/* For any thread that has a reference, and holds no actor's lock. */

/* These do nothing if the request has ended. `value` and `text` may be NULL, and become the request's. */
void request_end(struct request *request, int error, struct message *value, char *text);
void request_end_with_port(struct request *request, uint64_t port);
void request_end_with_copy(struct request *request, struct value value);
void request_end_with_fault(struct request *request, const struct fault *fault);

/* Ends a request with an error and a copy of `text`, unless it has ended. For a call, that is a cancellation,
 * and a callee that has the call is told. The result still comes as mail, behind the parts that have been
 * emitted. */
void request_abort(struct request *request, int error, const char *text);

/* Marks a call that takes parts as a stream, which has no default timeout. Its reader gets MAIL_PARTS. */
void request_begin_stream(struct request *call);

/* Has the callee's runner look at a call that it has taken, in actor_take_mail. This takes over a reference
 * to each of the two. The lock of a proxy may be held. */
void request_tell_callee(struct request *call, struct actor *callee);

/* Makes a call for a proxy that has the operation `take_result`. The call takes no slot and has no deadline,
 * and once it has ended it counts as expired, so it is never delivered. Returns NULL if out of memory. */
struct request *request_new_for_proxy(struct actor *proxy, const struct name *name);

/* With that proxy's lock held: ends its call, and returns whether the callee has taken it. */
bool request_end_for_proxy(struct request *call);

/* Ends those of the owner's requests whose deadlines have passed. */
void request_expire_due(struct actor *owner, uint64_t now);

/* What a request that has ended counts in the `result_bytes` of its owner's mailbox, until it is taken. */
static inline size_t request_result_size(const struct request *request) {
    return sizeof *request + request->charge;
}

/* acquire: a callee that sees the end may go away, and whoever ended the call has retained it before. */
static inline bool request_has_ended(const struct request *request) {
    return atomic_load_explicit(&request->state, memory_order_acquire) & REQUEST_ENDED;
}

static inline bool call_is_stream(const struct request *call) {
    return relaxed_load(&call->state) & REQUEST_STREAMING;
}

static inline struct identifier call_method(const struct request *call) {
    return (struct identifier){call->name + call->name_size + 1, call->method_size};
}

/* Whether the callee of a call that has ended ever saw it. */
static inline bool request_was_delivered(const struct request *call) {
    return relaxed_load(&call->state) & REQUEST_DELIVERED;
}

static inline struct request *request_retain(struct request *request) {
    relaxed_add(&request->references, 1);
    return request;
}

void request_release(struct request *request);

/* A slot is a place in an actor's mailbox that is reserved for a result or a notification that comes later.
 * An actor has at most as many slots as the limit `requests`. Any thread may call these. */
int slot_reserve(struct actor *actor, struct fault *fault);
void slot_release(struct actor *actor);
