/* An isolate is an actor that runs a user's code. A *runtime*, Lua or native, runs that code one *event* at a
 * time: the entry, the handler of a message, a timer's callback. This folder decides when an isolate runs,
 * pauses, stops and ends, and who is told, so that every runtime behaves alike. */
#pragma once

#include "daemon/delivery/send.h"
#include "daemon/isolate/grants.h"

struct isolate;

/* A step is one call into the runtime. This says how it ended. */
enum step {
    STEP_DONE,    /* the event and its microtasks have ended or are suspended, or the isolate has ended */
    STEP_YIELDED, /* its time slice ran out; the next call into the runtime is `resume` */
};

/* The isolate's runner calls these, one at a time. Once it has seen that the isolate has ended, it calls only
 * `destroy`. While a send of the isolate is blocked, `handle` gets only the outcomes of blocked sends, even
 * if the isolate is paused. So an event can suspend until then, and be sure that no other event runs
 * meanwhile. */
struct runtime {
    const char *name;
    const struct introspection *introspection; /* optional */
    /* True if the runtime can suspend code inside a function. A blocked send has then not returned, and so is
     * cancelled if the isolate dies. The stop hook can then also wait for a notification. */
    bool can_suspend;
    /* True if its code can use a store. It then answers through daemon/isolate/answer.h. */
    bool can_hold_store;
    /* Optional. The absolute path of the file that has its code. Unlike the others, any thread may call this.
     */
    const char *(*code_path)(const struct isolate *isolate);
    /* Sets up and compiles. This comes first, even if the isolate starts paused. An error ends
     * the isolate. */
    int (*load)(struct isolate *isolate, struct fault *fault);
    /* Runs the first event, the entry. `message` is valid until this returns. */
    enum step (*start)(struct isolate *isolate, struct value message);
    /* Runs the event for one piece of mail. The runtime must later call actor_finish_message, request_finish
     * or blocked_send_free for it. The messages and requests that it still has when the isolate ends are
     * freed for it. */
    enum step (*handle)(struct isolate *isolate, struct mail *mail);
    enum step (*resume)(struct isolate *isolate);
    /* Optional. Whether the entry has begun, has not returned, and is not the event that is running. */
    bool (*is_entry_suspended)(struct isolate *isolate);
    /* Optional. During a stop, when every message is finished: whether other work must still finish first. */
    bool (*delays_stop)(struct isolate *isolate);
    /* Runs the last event, the stop hook. The isolate gets mail until the runtime calls isolate_end with
     * END_STOPPED, or until it awaits nothing. */
    enum step (*stop)(struct isolate *isolate);
    /* Optional, with the registry held. Like delays_stop, for a live reload. */
    bool (*delays_reload)(struct isolate *isolate);
    /* Runs the reload hook, which ends in reload_give_snapshot or reload_fail_snapshot. */
    enum step (*snapshot)(struct isolate *isolate);
    /* Optional. The runtime has set `has_garbage`, and the isolate has been idle for a second. */
    void (*collect_garbage)(struct isolate *isolate);
    /* Optional. The time slice is over, so the runtime should call isolate_check_interrupt soon. This is
     * called in a signal handler on the runner's thread, during a step, and again every few milliseconds. */
    void (*interrupt)(struct isolate *isolate);
    /* Frees `context`. This comes last, and always, even if `load` never ran or failed. */
    void (*destroy)(struct isolate *isolate);
};

enum isolate_phase { PHASE_NEW, PHASE_LOADED, PHASE_ENTRY, PHASE_RUNNING, PHASE_STOP_HOOK };

/* When the spawner's request ends, and with what. */
enum spawn_report {
    REPORT_NOTHING, /* there is no request */
    REPORT_LOADED,  /* after `load`, with the isolate's handle as a msgpack map or with the error */
    REPORT_STARTED, /* once the entry has returned or suspended, with the handle or with its fatal error */
    REPORT_OUTCOME, /* at isolate_end_with_result, or with ISO_E_CLOSED if the isolate ends in another way */
};

enum end_reason { END_EXITED, END_FAILED, END_KILLED, END_STOPPED };

struct isolate {
    struct actor actor;
    const struct runtime *runtime;
    void *context;   /* the runtime's state */
    uint64_t group;  /* the id of the first of the isolates that share its compiled code */
    uint64_t parent; /* the id of the actor that spawned it, or 0 for the daemon */
    uint64_t control_port, pause_capability, terminate_capability;
    uint64_t first_start; /* its id, or after a live reload that of the first isolate that it stands for */
    size_t memory_limit;
    struct grants *grants; /* retained */
    struct store *store;   /* NULL unless it was granted one; set at the spawn */
    uint8_t report_when;   /* an enum spawn_report */
    bool is_root;          /* of its tree (daemon/isolate/tree.h) */

    /* Only the runner writes these. Listings read the atomic ones. */
    _Atomic size_t memory;
    size_t memory_reserved; /* what its account is charged: `memory` and some slack */
    size_t memory_shared;   /* the part of both that is in blobs, and not charged to the daemon's account */
    _Atomic uint64_t cpu_time;
    _Atomic uint64_t event_began; /* when the event would have begun without breaks; 0 between steps */
    uint64_t event_time;          /* how long the present event has run */
    uint64_t last_active, last_event;
    _Atomic uint8_t phase;  /* an enum isolate_phase */
    atomic_bool is_blocked; /* one of its sends is blocked, or it waits for the disk */
    atomic_bool has_stop_hook;
    atomic_bool is_following_up; /* the runtime sets this while work outside a handler stems from a message */
    bool has_yielded;            /* the last step ended with STEP_YIELDED */
    bool has_garbage;            /* the runtime sets this; it is cleared before collect_garbage */
    bool idle_timer_is_set;
    bool has_loaded_store;
    bool is_ending;              /* it runs no more code, and ends once its writes are on the disk */
    uint8_t ending_reason;       /* an enum end_reason */
    struct request *stop_marker; /* queued behind the mail that a stop still waits for */
    struct message *entry_message;
    struct socket_set *sockets; /* NULL until it has had a socket; set under the registry */
    struct log_limiter print_log, uncaught_log, bug_log;
    bool was_reported_flooding;
    atomic_bool was_reported_long; /* the log has named the present event; the monitor may set this too */

    /* Under the registry. Whoever changes an atomic one then wakes the isolate, and the runner reads it. */
    atomic_bool paused, has_queued_controls, is_stopping;
    _Atomic uint8_t reload_step; /* an enum reload_step */
    atomic_bool is_doomed;       /* it is about to be killed (kill_queue.h); setting this wakes nobody */
    bool errors_are_fatal;
    uint32_t token_count;
    uint64_t *tokens;            /* one for each pause that has not been resumed */
    struct list queued_controls; /* control commands that take effect before the next event */
    _Atomic(struct inspection *) inspections;
    struct port *control;
    struct request *spawn_request; /* retained, until it has been ended */
    char *last_error;              /* the last that was uncaught or failed a message, or NULL */
    char *last_traceback;          /* of `last_error`, or NULL */
    struct console *console;
    uint64_t console_port; /* never changes */
    struct tree *tree;
    struct list console_link, tree_link;
    /* Its children, and the children of those that have been destroyed, linked by `sibling_link`. */
    struct list children, sibling_link;
    struct list parent_link; /* in its parent's `linked_children`, the kill queue, or a deferred job */
};

/* What it takes to control an isolate. */
struct isolate_handle {
    uint64_t id, control_port, pause_capability, terminate_capability;
};

extern const struct actor_ops isolate_ops;

static inline bool actor_is_isolate(const struct actor *actor) {
    return actor->ops == &isolate_ops;
}

static inline struct isolate *isolate_of(struct actor *actor) {
    assert(actor_is_isolate(actor));
    return container_of(actor, struct isolate, actor);
}

/* With the registry held: the living isolate with this id, or NULL. */
static inline struct isolate *isolate_find(struct broker *broker, uint64_t id) {
    assert(registry_is_held(broker));
    return table_get(&broker->isolates, hash_id(id), struct isolate, actor.entry);
}

/* Any thread may kill an isolate at any time. Its sends are refused from then on, but every pointer that its
 * runtime has stays valid until `destroy`. */
static inline bool isolate_has_ended(struct isolate *isolate) {
    return actor_is_closed(&isolate->actor);
}

/* For its runner, or with the registry held. It is NULL once the runtime has destroyed its state. */
static inline const char *isolate_code_path(const struct isolate *isolate) {
    return isolate->context && isolate->runtime && isolate->runtime->code_path
               ? isolate->runtime->code_path(isolate)
               : NULL;
}

static inline struct isolate_handle isolate_handle(const struct isolate *isolate) {
    return (struct isolate_handle){isolate->actor.identity.id, isolate->control_port,
                                   isolate->pause_capability, isolate->terminate_capability};
}

void write_isolate_handle(struct buffer *out, const struct isolate_handle *handle);

/* The runtime calls this when the isolate sets or removes its stop hook. */
void isolate_set_has_stop_hook(struct isolate *isolate, bool has_hook);

/* Frees the message for the entry, if the isolate still has it. */
void isolate_drop_entry_message(struct isolate *isolate);
