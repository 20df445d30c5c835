/* The trace points. The lower layers report what happens through this table, which daemon/trace fills in. */
#pragma once

#include "daemon/actor/message.h"

struct actor;
struct broker;

/* What is known of a send or another operation that was refused. A field that is 0 or NULL is unknown. */
struct refused {
    uint64_t port;
    const char *name;
    size_t name_size;
    struct actor *receiver;
    struct value value;
    struct trace_mark mark;
    bool is_call;
    struct identifier method; /* any bytes */
};

enum job_step {
    JOB_STEP_STORED,
    JOB_STEP_COMPLETED,
    JOB_STEP_CANCELLED,
    JOB_STEP_DELETED,
    JOB_STEP_ATTEMPT_FAILED, /* and the job will be retried */
    JOB_STEP_TIMED_OUT,      /* an attempt has; its failure follows */
    JOB_STEP_FAILED,         /* for good */
};

/* What has become of a job of a queue. A field that is 0 or NULL does not apply. */
struct job_report {
    enum job_step step;
    uint64_t id;
    uint32_t attempt;
    uint64_t duration;
    const char *cause;
    bool is_captured;
    const struct message *message; /* of a job that was stored */
    struct actor *sender;          /* of that message; if NULL, the message says who sent it */
};

struct observer {
    /* The first group is called through TRACE, and so only while a trace runs. */

    /* With no actor's lock held, and without the registry. */
    void (*on_send)(struct actor *sender, struct message *message); /* before the receiver is asked */
    void (*on_finish)(struct actor *receiver, const struct message *message);
    void (*on_abandon)(struct actor *receiver, const struct message *message);
    void (*on_reply)(struct actor *callee, const struct request *call, const char *text, size_t text_size,
                     const struct value *value);
    void (*on_emit)(const struct request *call, struct value part);

    /* With the lock of the actor whose mail it is. */
    void (*on_accept)(struct actor *sender, const struct message *message); /* `sender` may be NULL */
    void (*on_forward)(struct message *message);
    void (*on_take)(struct actor *receiver, const struct message *message);

    /* With the lock of the call's owner. `callee` is NULL unless it has the call. `text` is NULL if the
     * caller has dropped the call or has gone. */
    void (*on_cancel)(const struct request *call, struct actor *callee, int code, const char *text);

    /* With the registry held. */
    void (*on_port_open)(struct port *port);
    void (*on_port_close)(struct port *port, const char *reason); /* while the port still has its names */
    void (*on_isolate_start)(struct actor *isolate, struct actor *parent);

    /* The second group is always called, since the event log records these. */

    /* With the registry held. */
    void (*on_isolate_end)(struct actor *isolate, const char *reason, const char *cause);
    void (*before_close)(struct actor *actor, const char *reason);
    void (*after_close)(struct actor *actor); /* the state is ACTOR_CLOSED, but the ports are still there */
    void (*on_dead_letter)(struct actor *receiver, const struct message *message, const char *cause);

    /* With the lock of the call's owner. */
    void (*on_timeout)(const struct request *call);

    /* With no actor's lock held: `receiver` has failed a call, or, if `call` is NULL, has survived an error
     * that no caller gets and no dead letter shows. `text` may be any bytes. */
    void (*on_failure)(struct actor *receiver, const struct request *call, int code, const char *text,
                       size_t text_size);

    /* With the exchange's lock held: a subscriber had no room. Unless a trace runs, only the first of a
     * series of misses is reported. */
    void (*on_miss)(struct actor *subscriber, const struct message *message, bool is_first);

    /* The queue's lock may be held. Unless a trace runs, only a timeout and a failure for good are reported.
     */
    void (*on_job)(struct actor *queue, const struct job_report *report);

    /* `sender` is NULL for the daemon itself. */
    void (*on_refusal)(struct broker *broker, struct actor *sender, const struct refused *refused,
                       const struct fault *fault);
};

/* While no trace runs, this test is all that a trace point costs. */
#define is_traced(broker) __builtin_expect(relaxed_load(&(broker)->has_tracers), false)
#define TRACE(broker, event, ...) (is_traced(broker) ? (broker)->observer->event(__VA_ARGS__) : (void)0)
