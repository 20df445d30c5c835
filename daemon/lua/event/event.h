/* An event is one piece of a script's work: its entry, a handler, a timer's callback or a microtask. Each
 * event runs in a coroutine of its own, so it can suspend. Ended events and their coroutines are reused.
 *
 * An event's `function` runs in a protected call, and does everything that can raise, such as decoding.
 * Outside a protected call, the runtime uses only those functions of Lua that allocate nothing. */
#pragma once

#include "daemon/lua/vm/object.h"
#include "daemon/lua/vm/script.h"

struct script_event {
    struct object object;
    lua_State *coroutine;
    struct list link; /* in the script's `free_events`, or in a port's `receivers` */
    char *name_copy;  /* NAME_LIMIT bytes for event_copy_name, or NULL until that needs them */

    /* The rest is cleared for each use. */
    lua_CFunction function;
    void (*on_end)(struct script_state *script, struct script_event *event); /* optional; must not raise */
    struct message *message;         /* the message that started the event, finished when the event ends */
    struct own_port *receiving_from; /* the port on which it waits in `receive` */
    struct own_port *serial_port;    /* the serial port whose handler it runs */
    struct request *timeout;         /* the timer of its `receive` */
    struct reply *reply;             /* of the last message that it received, if that is a call */
    struct handler_scope *scope;     /* its own or an inherited one, or NULL; see handler_scope.h */
    struct identity sender;
    uint64_t grace_deadline; /* 0, or when a stop or a reload gives up waiting for its socket operations */
    uint64_t job_id;         /* 0 unless its message, or the last that it received, is a job */
    uint64_t published_ms;   /* of that message, if it `is_retained` */
    uint32_t attempt;        /* of that job */
    uint32_t missed;
    uint8_t ready_socket_operations; /* how many in a row have completed without suspending */
    uint8_t name_copy_size;
    bool has_name_copy; /* so the name that was addressed is there, and not in `message` */
    bool has_sender;
    bool is_retained;
    bool is_captured;         /* its job came from a publish */
    bool awaits_result;       /* if the script returns a future, the event lasts until that completes */
    bool errors_are_fatal;    /* the option of the port whose handler it runs */
    bool has_waited_for_room; /* in vain, to decode its message; see saturation.h */
    bool is_large;            /* it took much of the heap before it first suspended; see saturation.h */
    bool has_bug;             /* Lua itself raised the error that is ending it */
    bool is_run_entry;        /* its result or error ends an iso.run */
    bool is_in_zone;          /* it is in a zone other than the root */
    bool is_parked;           /* it is suspended until event_unpark */
    bool holds_jobs;          /* it has taken a job with `receive`; see received_job.h */
    bool counts_as_suspended; /* it is counted in the script's `suspended_handlers` */
    bool counts_as_stream;    /* it is also counted in `suspended_streams` */
    bool has_received;        /* it has taken a message with `receive` */
    bool inherits_call;       /* see event_call.h */
    bool owns_scope;          /* it has made its `scope`, and closes it */
    bool delays_stop;         /* its last `receive` took a message after a stop was ordered */
    bool delays_reload;       /* its last `receive` took a message that was sent to a name */
};

extern const struct object_class event_class;

/* The Lua registry's key for a weak set of parked events, which lets `inspect` find them. */
extern const char parked_events_key;

static inline struct script_event *event_of(lua_State *L) {
    return script_of(L)->current;
}

/* Returns a new event for event_run. If there is no memory, it ends the isolate and returns NULL. */
struct script_event *event_create(struct script_state *script, lua_CFunction function);

/* Performs a step: starts or resumes `event`, unless that is NULL, and then runs the microtasks. `mail` may
 * be NULL. The event sees it as script->mail, and it is finished when the event next yields or ends. */
enum step event_run(struct script_state *script, struct script_event *event, struct mail *mail);

/* Releases the free events, and the microtask queue if that is empty. */
void event_trim_caches(struct script_state *script);

/* Records the message that the event last took with `receive`, or NULL. Stops and reloads wait for it. */
void event_note_received(struct script_state *script, struct script_event *event,
                         const struct message *message);

/* Finishes the event's message before the event ends. A call that is still open fails, but a job
 * completes. */
void event_finish_message(struct script_state *script, struct script_event *event);

/* Keeps a stop or a reload from waiting for the event. A post stays unfinished until the event ends, so it
 * becomes a dead letter if the isolate ends first. A call fails if `fails_call` is set, and is otherwise
 * still waited for. */
void event_release_message(struct script_state *script, struct script_event *event, bool fails_call);

/* The functions below are for the running event. */

/* Keeps the name that the message was sent to, for a message that will be finished before the event ends. A
 * handler's own message needs no copy, so most events pay nothing for event_push_name. */
void event_copy_name(lua_State *L, const struct message *message);

/* Pushes the name that the event's message, or the last that it received, was sent to, or else nil. */
void event_push_name(lua_State *L);

/* Records the job that the event has taken. If that `is_captured`, the second pushes the name of its queue.
 */
void event_note_job(lua_State *L, const struct request *job, bool is_captured);
void event_push_capturing_queue(lua_State *L);

/* Whether the event is a handler whose error fails its message, and so is not an uncaught error. */
bool event_error_fails_message(lua_State *L);

/* Raises `invalid`, naming `function`, if the event cannot suspend here. */
void event_check_can_suspend(lua_State *L, const char *function);

/* Each yields, and continues in `then`. event_await resumes when the request ends. event_await_blocked_send
 * resumes when the send has its outcome, and lets no other event run meanwhile. */
int event_suspend(lua_State *L, lua_KFunction then);
int event_await(lua_State *L, struct request *request, lua_KFunction then);
int event_await_blocked_send(lua_State *L, lua_KFunction then);

/* For a loop that may never have to wait. Once the first is true, the second suspends the event until the
 * mail that is queued has been handled, and continues in `then`. */
bool event_has_run_long(lua_State *L);
int event_let_others_run(lua_State *L, lua_KFunction then);

/* For a continuation: these return what the event has waited for. */
static inline struct request *event_result(lua_State *L) {
    return container_of(script_of(L)->mail, struct request, mail);
}

static inline struct blocked_send *event_blocked_send(lua_State *L) {
    return container_of(script_of(L)->mail, struct blocked_send, mail);
}

/* For the continuation of event_await: returns the request's value, or raises its error. */
int event_return_result(lua_State *L, const char *function);

/* Pushes the value of a request that has ended and returns true, or pushes its error. */
bool event_push_result(lua_State *L, struct request *request, const char *function);

/* For an isolate that `is_ending`: yields for good, and lets no other event or microtask run. */
int event_halt(lua_State *L);

/* Suspends until event_unpark. Unless it has a message, the event is collected once nothing refers to it. */
int event_park(lua_State *L);

/* Prepares the parked event on top of the stack for event_queue. Returns false for any other value. */
bool event_unpark(lua_State *L);

void event_push(lua_State *L, struct script_event *event);

/* Pops a function or a suspended event, and queues it as the last or the first microtask. */
enum queue_end { QUEUE_LAST, QUEUE_FIRST };
void event_queue(lua_State *L, enum queue_end end);

/* Pushes the event's zone, or pops a zone and makes it the event's. nil is the root zone. */
void event_push_zone(lua_State *L);
void event_set_zone(lua_State *L);

/* Pushes the event's `scope`, which must not be NULL, or pops a scope or nil and makes it the event's. */
void event_push_scope(lua_State *L);
void event_set_scope(lua_State *L);
