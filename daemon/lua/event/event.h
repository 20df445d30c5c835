/* Events and microtasks. Each runs in a coroutine, which is used again when it ends.
 *
 * An event's `work` is a C function, and does under protection all that can raise, such as decoding. Outside
 * a coroutine the runtime makes only calls into Lua that allocate nothing. */
#pragma once

#include "daemon/lua/vm/object.h"
#include "daemon/lua/vm/script.h"

struct script_event {
    struct object object;
    lua_State *coroutine;
    struct list link; /* among the spare events, or a port's receivers */

    /* The rest is cleared for each use. */
    lua_CFunction function;
    void (*on_end)(struct script_state *script, struct script_event *event); /* optional; must not raise */
    struct message *message;         /* that started it; finished when it ends */
    struct own_port *receiving_from; /* that it waits to receive from */
    struct own_port *serial_port;    /* that it keeps busy */
    struct request *timeout;         /* of its `receive` */
    struct identity sender;
    uint64_t grace_deadline; /* 0, or when a stop or a reload no longer waits for its use of sockets */
    uint32_t missed;
    uint8_t ready_socket_operations; /* operations in a row that have not suspended it */
    bool has_sender;
    bool awaits_result;       /* if its function returns a future, it lasts until that completes */
    bool is_run_entry;        /* its result or error ends an iso.run */
    bool is_in_zone;          /* other than the root */
    bool is_parked;           /* until event_unpark */
    bool counts_as_suspended; /* among the suspended handlers */
    bool delays_stop;         /* it works on what it received after a stop was ordered */
    bool delays_reload;       /* it works on what it received under a name */
};

extern const struct object_class event_class;

/* PARKED */
extern const char parked_events_key;

static inline struct script_event *event_of(lua_State *L) {
    return script_of(L)->current;
}

/* For a step. NULL if there is no memory for it, and the isolate has then ended. */
struct script_event *event_create(struct script_state *script, lua_CFunction function);

/* Starts or resumes `event`, if not NULL, and then runs the microtasks. `mail`, if not NULL, is script->mail
 * until the event pauses or ends, and is then finished. */
enum step event_run(struct script_state *script, struct script_event *event, struct mail *mail);

/* Lets go of what is only kept for speed. */
void event_trim_caches(struct script_state *script);

/* Notes what the event works on since its last `receive`: this message, or with NULL none. */
void event_note_received(struct script_state *script, struct script_event *event,
                         const struct message *message);

/* Finishes the event's message ahead of the event, so that no stop or reload waits for it. A call fails if
 * `fails_call` is set, and is otherwise left as it is. */
void event_release_message(struct script_state *script, struct script_event *event, bool fails_call);

/* The rest is for the running event. */

/* Raises `invalid`, naming `function`, where the event cannot suspend. */
void event_check_can_suspend(lua_State *L, const char *function);

/* Each yields, and goes on in `then`. */
int event_suspend(lua_State *L, lua_KFunction then);
int event_await(lua_State *L, struct request *request, lua_KFunction then);
int event_await_blocked_send(lua_State *L, lua_KFunction then);

/* In `then`: what it waited for. */
static inline struct request *event_result(lua_State *L) {
    return container_of(script_of(L)->mail, struct request, mail);
}

static inline struct blocked_send *event_blocked_send(lua_State *L) {
    return container_of(script_of(L)->mail, struct blocked_send, mail);
}

/* For the continuation of event_await: returns the request's value, or raises its error. */
int event_return_result(lua_State *L, const char *function);

/* Suspends until event_unpark. The event is collected if nothing refers to it, unless it has a message. */
int event_park(lua_State *L);

/* Makes the event on top of the stack fit to be queued. False if it is anything but a parked event. */
bool event_unpark(lua_State *L);

void event_push(lua_State *L, struct script_event *event);

/* Pops a function, or a suspended event, and queues it behind or ahead of the other microtasks. */
enum queue_end { QUEUE_LAST, QUEUE_FIRST };
void event_queue(lua_State *L, enum queue_end end);

/* The zone that the event is in; nil is the root. The second pops it. */
void event_push_zone(lua_State *L);
void event_set_zone(lua_State *L);
