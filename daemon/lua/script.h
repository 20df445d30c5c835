/* One Lua isolate: its state, and how that is kept within its memory and its time. For its runner only. */
#pragma once

#include "daemon/isolate/run.h"
#include "daemon/lua/state.h"

/* Why the running event's coroutine yielded. */
enum pause {
    PAUSE_NONE,      /* it did not, or this is a script's own yield */
    PAUSE_SLICED,    /* it goes on before anything else of this isolate's */
    PAUSE_ROOM,      /* likewise, once its message has found room */
    PAUSE_SUSPENDED, /* other events may run */
};

/* On the C stack, for each coroutine that is in the middle of resuming or closing another. */
struct resumer {
    lua_State *thread;
    struct resumer *outer;
    bool blocks_yield; /* a yield would not get past this one, or past one further out */
};

struct script {
    struct state state;
    lua_State *main;              /* runs no script code */
    _Atomic(lua_State *) running; /* for the signal handler on this same thread, so without ordering */
    unsigned signal_count;        /* that handler's own */
    struct resumer *resumer;      /* the innermost */
    const char *stack_base;       /* of the C stack, where the event was resumed */
    size_t overdraft, refused;    /* bytes lent past the limit; an allocation that was not */
    struct refusal *refusal;      /* more about that one, or NULL */

    /* The entry. */
    struct closure *closure; /* NULL for the group's own script */
    struct value entry_message;
    bool is_run; /* spawned by iso.run */

    uint16_t birth_strings_size; /* here, where there is room to spare */

    /* Events. */
    bool waits_for_room, stop_is_done, has_zones, has_futures;
    enum pause pause;
    struct event *current;        /* running, sliced, or waiting for room */
    struct mail *mail;            /* what it was resumed for, until it next pauses or ends */
    struct event *snapshot_event; /* the last to run the reload hook; only to compare */
    struct list spare_events;
    uint32_t spare_count, suspended_handlers, backlog_receivers, name_receivers;
    lua_Integer first_microtask, microtask_count;

    struct list inboxes;

    _Alignas(void *) char birth_strings[1608]; /* as many as Lua 5.4 has; any more go to malloc */
};

static inline struct script *script_of(lua_State *L) {
    return container_of(state_of(L), struct script, state);
}

static inline struct actor *script_handler(lua_State *L) {
    return &state_isolate(L)->actor;
}

static inline bool script_can_yield(lua_State *L) {
    const struct resumer *resumer = script_of(L)->resumer;
    return lua_isyieldable(L) && !(resumer && resumer->blocks_yield);
}

/* Makes the Lua state, and calls `set_up` in it under protection. Its results stay on the main stack. */
int script_open(struct script *script, lua_CFunction set_up, void *argument, struct fault *fault);
void script_close(struct script *script);

/* Says which coroutine runs from now on, or NULL for none. */
void script_switch(struct script *script, lua_State *thread);

/* In a signal handler: has the running coroutine call script_attend soon. */
void script_take_signal(struct script *script);

/* Ends the isolate if it is past its memory or its time. Never INTERRUPT_OVERRUN, and never raises. */
enum interrupt script_attend(struct script *script, lua_State *L);

/* Ends the isolate, unless it has ended, for the memory that it was lent or refused. */
void script_fail_for_memory(struct script *script, lua_State *L);

/* The isolate has ended: unwinds, and no more of its code runs. */
_Noreturn void script_leave(lua_State *L);

static inline void script_leave_if_ended(lua_State *L) {
    if (isolate_has_ended(state_isolate(L)))
        script_leave(L);
}
