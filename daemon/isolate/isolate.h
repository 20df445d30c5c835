/* An isolate: an actor whose events a runtime carries out on the pool. Core owns its life cycle, so that
 * every runtime behaves alike: when it runs, pauses, stops and exits, and who is told. */
#pragma once

#include "daemon/actor/broker.h"
#include "daemon/delivery/send.h"
#include "daemon/isolate/grants.h"

struct isolate;

enum step {
    STEP_DONE, /* the event has ended or is suspended, and so have its microtasks; or the isolate has ended */
    STEP_SLICED, /* it gave way in the middle: `resume` comes next, and nothing else before it */
};

/* Core calls these on the isolate's runner, one at a time, and none but `destroy` once it knows the isolate
 * to have ended. While any of its sends waits for room, `handle` gets only admissions, paused or not: so an
 * event can return STEP_DONE to wait for one, and be sure that no other runs meanwhile. */
struct runtime {
    const char *name;
    const struct introspection *introspection; /* optional */
    /* Its code can wait in mid-function. So a send that waits for room has not returned, and is dropped if
     * the isolate dies; and its stop hook may be waiting for the notice of an exit, ping or watch. */
    bool can_suspend;
    /* First, even if the isolate starts paused: set up and compile. An error ends the isolate. */
    int (*load)(struct isolate *isolate, struct fault *fault);
    /* The first event. `message` is good until this returns. */
    enum step (*start)(struct isolate *isolate, struct value message);
    /* The runtime owes actor_finish_message for a message, request_finish for a result, and
     * blocked_send_free. What is still owed for messages and requests when the isolate ends, core frees
     * itself. */
    enum step (*handle)(struct isolate *isolate, struct mail *mail);
    enum step (*resume)(struct isolate *isolate);
    /* Optional. A stop has drained the queue, and every message is finished: is other work still due? */
    bool (*delays_stop)(struct isolate *isolate);
    /* The last event. Mail goes on until the runtime calls isolate_end with END_STOPPED, or nothing is
     * awaited. */
    enum step (*stop)(struct isolate *isolate);
    /* Optional, with the registry held. Every message is finished: is it still at work on one? */
    bool (*delays_reload)(struct isolate *isolate);
    /* An event that ends in reload_give_snapshot or reload_fail_snapshot. */
    enum step (*snapshot)(struct isolate *isolate);
    /* Optional. The isolate set `wants_tidy`, and has been idle for a second. */
    void (*tidy)(struct isolate *isolate);
    /* Optional. In a signal actor, on the runner's thread, during start, handle, resume or stop, and again
     * every few milliseconds: arrange to call isolate_check_interrupt soon. */
    void (*interrupt)(struct isolate *isolate);
    /* Last, and always, even if `load` never ran or failed. Frees `context`. */
    void (*destroy)(struct isolate *isolate);
};

enum isolate_phase { PHASE_NEW, PHASE_LOADED, PHASE_ENTRY, PHASE_RUNNING, PHASE_LAST_EVENT };

struct isolate {
    struct actor actor;
    const struct runtime *runtime;
    void *context;          /* the runtime's */
    uint64_t group, parent; /* actor ids; the parent's is 0 for the daemon */
    uint64_t control_port, pause_capability, terminate_capability;
    size_t memory_limit;
    struct grants *grants; /* retained */
    uint8_t report_when;   /* an enum spawn_report */
    bool is_root;          /* of its tree */

    /* The runner's; listings read the atomics. */
    _Atomic size_t memory;
    size_t memory_reserved; /* in the account: `memory` and some slack */
    _Atomic uint64_t cpu_time;
    _Atomic uint64_t event_began; /* as if it had run without a break; 0 between events */
    uint64_t event_time, last_active, last_event;
    _Atomic uint8_t phase;
    atomic_bool is_waiting;
    bool sliced;
    bool wants_tidy; /* set by the runtime when it has garbage; cleared before `tidy` */
    bool idle_timer_is_set;
    struct request *stop_marker; /* queued behind what a stop still waits for */
    struct message *entry_message;
    struct socket_set *sockets; /* NULL until it has had one; set under the registry */
    struct log_limiter print_log, uncaught_log;
    bool was_reported_flooding;
    atomic_bool was_reported_long; /* its present event, by the runner or the loop */

    /* Under the registry. The runner reads the atomics after each poke. */
    atomic_bool paused, has_orders, stop_is_ordered;
    _Atomic uint8_t reload_step;
    bool errors_are_fatal;
    uint32_t token_count;
    uint64_t *tokens;
    struct list orders; /* control requests for before the next event */
    _Atomic(struct inspection *) visits;
    struct port *control;
    struct request *report; /* the spawner's */
    char *last_error;       /* the last uncaught one that it outlived, or NULL */
    struct console *console;
    uint64_t console_port; /* never changes */
    struct tree *tree;
    struct list console_link, parent_link, tree_link;
};

/* What it takes to control an isolate. */
struct isolate_handle {
    uint64_t id, control_port, pause_capability, terminate_capability;
};

enum spawn_report {
    REPORT_NOTHING,
    REPORT_LOADED,  /* the request ends with the handle as a msgpack map, or with the error from `load` */
    REPORT_STARTED, /* likewise, once the entry has returned or suspended; ISO_E_FAILED if that was fatal */
    REPORT_OUTCOME, /* it ends with isolate_conclude, or with ISO_E_CLOSED if the isolate ends first */
};

struct spawn {
    const struct runtime *runtime;
    void *context;
    const char *name; /* any bytes; kept as UTF-8, and cut to 255 */
    struct value message;
    bool same_group; /* as the parent, which is an isolate */
    bool paused, errors_are_fatal, linked;
    uint64_t memory;            /* 0 for the most that it may have: the parent's limit, or `isolate_memory` */
    uint64_t on_exit, on_error; /* 0, or anyone's port ids */
    uint64_t console;           /* 0 for the parent's, or one of the parent's port ids */
    struct grants *grants;      /* borrowed; NULL for the parent's, if that is an isolate */
    enum spawn_report report;

    /* For the head of a new tree. */
    const char *path;
    struct supervision *supervision; /* or NULL */
    struct reload *reload;           /* whose successor it is, or NULL */
};

struct spawned {
    struct isolate_handle handle;
    struct request *request; /* the parent's; NULL with REPORT_NOTHING */
};

/* The parent's runner. On an error, `context` is still the caller's. */
int isolate_spawn(struct actor *parent, const struct spawn *spawn, struct spawned *out, struct fault *fault);

extern const struct actor_ops isolate_ops;

static inline bool actor_is_isolate(const struct actor *actor) {
    return actor->ops == &isolate_ops;
}

static inline struct isolate *isolate_of(struct actor *actor) {
    assert(actor_is_isolate(actor));
    return container_of(actor, struct isolate, actor);
}

static inline struct isolate_handle isolate_handle(const struct isolate *isolate) {
    return (struct isolate_handle){isolate->actor.identity.id, isolate->control_port,
                                   isolate->pause_capability, isolate->terminate_capability};
}

void write_isolate_handle(struct buffer *out, const struct isolate_handle *handle);

/* Any thread may kill it at any time. Its sends are then refused, but every pointer stays good until
 * `destroy`. */
static inline bool isolate_has_ended(struct isolate *isolate) {
    return actor_is_closed(&isolate->actor);
}

enum end_reason { END_EXITED, END_FAILED, END_KILLED, END_STOPPED };

/* Any thread. To the outside it is gone when this returns; the runtime should leave its step at once. */
void isolate_end(struct isolate *isolate, enum end_reason reason);

/* An uncaught error, as any bytes. Tells the log, the console and the error listeners, and ends the isolate
 * if its errors are fatal or `always_fatal` is set. */
struct uncaught {
    const char *text, *traceback;
    size_t text_size, traceback_size;
    bool always_fatal;
};
void isolate_report_error(struct isolate *isolate, const struct uncaught *error);

/* Likewise for a fault that has no traceback, and is always fatal. */
void isolate_report_fault(struct isolate *isolate, const struct fault *fault);

/* With the registry held: the living isolate with this id, or NULL. */
struct isolate *isolate_find(struct broker *broker, uint64_t id);

/* Gives a REPORT_OUTCOME spawner a value, or if `text` is not NULL an ISO_E_FAILED with `value` as its
 * optional data; then ends the isolate. */
void isolate_conclude(struct isolate *isolate, const char *text, size_t text_size, const struct value *value);

/* For the rest of core. */
void isolate_end_locked(struct isolate *isolate, enum end_reason reason); /* with the registry held */
void isolate_queue_kill(struct isolate *isolate); /* likewise: it is killed before the registry is released */
void isolate_queue_kill_children(struct actor *parent);
void isolate_run_kill_queue(struct broker *broker);
void isolate_report_load_error(struct isolate *isolate, const struct fault *fault);
void isolate_report_progress(struct isolate *isolate);
void isolate_drop_entry_message(struct isolate *isolate);
void isolate_retire(struct isolate *isolate);
