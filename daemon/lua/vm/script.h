/* One Lua isolate: its state, and how that is kept within its memory and its time. For its runner only. */
#pragma once

#include "daemon/isolate/run.h"

#include <lauxlib.h>

/* Why the running event's coroutine yielded. */
enum yield_reason {
    YIELD_NONE,         /* it did not, or this is a script's own yield */
    YIELD_SLICED,       /* it goes on before anything else of this isolate's */
    YIELD_BLOCKED_SEND, /* likewise, once its message has found room */
    YIELD_SUSPENDED,    /* other events may run */
};

/* On the C stack, for each coroutine that is in the middle of resuming or closing another. */
struct resumer {
    lua_State *coroutine;
    struct resumer *outer;
    bool blocks_yield; /* a yield would not get past this one, or past one further out */
};

struct script_state {
    struct isolate *isolate;
    struct script_group *group;
    const void *lazy_globals;         /* the globals, until all are put in; see library.c */
    uint64_t defined_globals;         /* a bit for each that is no longer to be put in */
    atomic_bool interrupted;          /* set by a signal on this same thread, so it needs no ordering */
    lua_State *main;                  /* runs no script code */
    _Atomic(lua_State *) running;     /* for the signal handler on this same thread, so without ordering */
    unsigned signal_count;            /* that handler's own */
    struct resumer *resumer;          /* the innermost */
    const char *stack_base;           /* of the C stack, where the event was resumed */
    size_t excess_bytes, failed_size; /* bytes lent past the limit; an allocation that was not */
    struct allocation_failure *allocation_failure; /* more about that one, or NULL */

    /* The entry. */
    struct closure *closure; /* NULL for the group's own script */
    struct value entry_message;
    bool is_run; /* spawned by iso.run */

    uint16_t initial_strings_size; /* here, where there is room to spare */

    /* Events. */
    bool has_blocked_send, stop_is_done, has_zones, has_futures;
    enum yield_reason yield_reason;
    struct script_event *current;        /* running, sliced, or waiting for room */
    struct mail *mail;                   /* what it was resumed for, until it next pauses or ends */
    struct script_event *snapshot_event; /* the last to run the reload hook; only to compare */
    struct list free_events;
    uint32_t free_event_count, suspended_handlers, events_delaying_stop, events_delaying_reload;
    lua_Integer first_microtask, microtask_count;

    struct list own_ports;

    _Alignas(void *) char initial_strings[1608]; /* as many as Lua 5.4 has; any more go to malloc */
};

/* A coroutine's extra space points to its state, or one byte further while the runtime holds the coroutine
 * and no script may resume or close it. */
static inline char **coroutine_extra_space(lua_State *L) {
    return lua_getextraspace(L);
}

static inline bool coroutine_is_reserved(lua_State *L) {
    return (uintptr_t)*coroutine_extra_space(L) & 1;
}

static inline struct script_state *script_of(lua_State *L) {
    return (struct script_state *)(void *)(*coroutine_extra_space(L) - coroutine_is_reserved(L));
}

static inline void coroutine_set_reserved(lua_State *L, bool is_reserved) {
    *coroutine_extra_space(L) = (char *)script_of(L) + is_reserved;
}

static inline struct isolate *script_isolate(lua_State *L) {
    return script_of(L)->isolate;
}

static inline struct actor *script_actor(lua_State *L) {
    return &script_isolate(L)->actor;
}

static inline bool script_can_yield(lua_State *L) {
    const struct resumer *resumer = script_of(L)->resumer;
    return lua_isyieldable(L) && !(resumer && resumer->blocks_yield);
}

/* Makes the Lua state, and calls `set_up` in it under protection. Its results stay on the main stack. */
int script_open(struct script_state *script, lua_CFunction set_up, void *argument, struct fault *fault);
void script_close(struct script_state *script);

/* Says which coroutine runs from now on, or NULL for none. */
void script_set_running(struct script_state *script, lua_State *coroutine);

/* In a signal handler: has the running coroutine call script_handle_interrupt soon. */
void script_on_signal(struct script_state *script);

/* Ends the isolate if it is past its memory or its time. Never INTERRUPT_OVERRUN, and never raises. */
enum interrupt script_handle_interrupt(struct script_state *script, lua_State *L);

/* Ends the isolate, unless it has ended, for the memory that it was lent or refused. */
void script_fail_out_of_memory(struct script_state *script, lua_State *L);

/* The isolate has ended: unwinds, and no more of its code runs. */
_Noreturn void script_unwind(lua_State *L);

static inline void script_unwind_if_ended(lua_State *L) {
    if (isolate_has_ended(script_isolate(L)))
        script_unwind(L);
}

void script_checkpoint_slow(lua_State *L);

/* For a C loop that no hook reaches: one load and a branch. It does not return if the isolate has been killed
 * or is past `event_time`, so the caller may hold nothing that an error would leak. */
static inline void script_checkpoint(lua_State *L) {
    if (__builtin_expect(relaxed_load(&script_of(L)->interrupted), 0))
        script_checkpoint_slow(L);
}

/* For memory that the isolate holds outside the Lua heap. Where that would pass its limit even after a full
 * collection, this ends the isolate and does not return. Give it back with isolate_memory_refund. */
void script_charge(lua_State *L, size_t size);
bool script_try_charge(lua_State *L, size_t size); /* returns false instead of ending the isolate */

/* A C function that yields continues in a *continuation*, a lua_KFunction. Most ignore these two arguments.
 */
#define CONTINUATION_ARGS __attribute__((unused)) int status, __attribute__((unused)) lua_KContext context

/* Continuations that return no value, and every value on the stack. */
int continue_return_nothing(lua_State *L, CONTINUATION_ARGS);
int continue_return_all(lua_State *L, CONTINUATION_ARGS);
