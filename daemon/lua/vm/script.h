/* The state of one Lua isolate, and its limits on memory and time. Only the isolate's runner uses it.
 *
 * In daemon/lua, a function that *raises* throws a Lua error, so it must run inside a protected call. A
 * *step* is one call from the isolate layer into the runtime (see struct runtime). */
#pragma once

#include "daemon/isolate/run.h"

#include <lauxlib.h>

/* Why the running event's coroutine yielded. */
enum yield_reason {
    YIELD_NONE,         /* it has not yielded, or the script itself called coroutine.yield */
    YIELD_SLICED,       /* its time slice has ended; it resumes before any other event of this isolate */
    YIELD_BLOCKED_SEND, /* its send has blocked; no other event runs until the outcome arrives */
    YIELD_SUSPENDED,    /* it waits for a result or a message, and other events may run */
};

/* What daemon/lua/event/saturation.c knows of the heap. Sizes are in bytes. */
struct heap_gauge {
    size_t at_handler_start; /* the heap when the latest handler started */
    size_t handler_growth;   /* what the latest handler to suspend had added to the heap by then */
    size_t live;             /* the heap after the last collection that it made */
    uint64_t measure_after;  /* when it may collect again, though little has changed */
    uint64_t log_after;      /* when the log may next say that the isolate holds back */
    uint32_t handlers;       /* how many were suspended at that collection */
    bool is_near_limit;
    bool has_waiting_handler; /* it waits for room in which to decode its message */
};

/* A coroutine that is in the middle of resuming or closing another. These form a list on the C stack. */
struct resumer {
    lua_State *coroutine;
    struct resumer *outer;
    bool blocks_yield; /* a yield cannot pass this resumer, or an outer one */
};

struct script_state {
    struct isolate *isolate;
    struct script_group *group;
    const void *lazy_globals;         /* the table of globals, until all are defined (stdlib/globals.c) */
    uint64_t defined_globals;         /* a bit for each standard global that has been read or assigned */
    atomic_bool interrupted;          /* set by a signal handler on this thread, so it needs no ordering */
    lua_State *main;                  /* the main Lua thread, which runs no script code */
    _Atomic(lua_State *) running;     /* the running coroutine, which that signal handler reads */
    unsigned signal_count;            /* only the signal handler uses it */
    struct resumer *resumer;          /* the innermost, or NULL */
    const char *stack_base;           /* the C stack's address where the current event was resumed */
    size_t excess_bytes, failed_size; /* bytes allocated past the limit; the size of a failed allocation */
    struct allocation_failure *allocation_failure; /* details of that failure, or NULL */

    bool survives_limit;    /* script_call_within_limit is running */
    bool last_error_is_bug; /* see daemon/lua/event/bug.h */
    uint32_t last_error_hash;

    /* The entry function, which the first event runs. */
    struct closure *closure; /* NULL if the entry is the group's script file */
    struct value entry_message;
    bool is_run;              /* spawned by iso.run */
    bool is_entry_unfinished; /* the entry has begun and not returned */

    uint16_t initial_strings_size; /* bytes used of `initial_strings`; here, it fills padding */

    /* Events; see daemon/lua/event/event.h. */
    bool has_blocked_send, stop_is_done, has_zones, has_futures;
    enum yield_reason yield_reason;
    struct script_event *current;        /* the event that is running, sliced or blocked in a send */
    struct mail *mail;                   /* what `current` was resumed for, until it next yields or ends */
    struct script_event *snapshot_event; /* the last event to run the reload hook; never dereferenced */
    struct list free_events;
    struct list released_posts; /* unfinished, but not in the actor's `in_progress` (event_release_message) */
    uint32_t free_event_count, suspended_handlers, events_delaying_stop, events_delaying_reload;
    uint32_t receiving_events;  /* those that wait in `receive` */
    uint32_t suspended_streams; /* those of the suspended handlers whose calls are streams */
    struct heap_gauge gauge;
    lua_Integer first_microtask, microtask_count;
    bool must_collect; /* collect garbage as soon as no event can run */

    /* See daemon/lua/codec/descriptor_value.c. The unswept descriptors may be garbage. */
    uint32_t open_descriptors, unswept_descriptors;
    uint64_t sweep_after;

    struct list own_ports;

    _Alignas(void *) char initial_strings[1608]; /* fits a new Lua 5.4 state's strings; more go to malloc */
};

/* A coroutine's extra space points to its script_state. The low bit is set while the coroutine is *reserved*:
 * the runtime is using it, so the script may not resume or close it. */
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

/* Creates the Lua state, and runs `set_up` in a protected call. Its results stay on the main stack. */
int script_open(struct script_state *script, lua_CFunction set_up, void *argument, struct fault *fault);
void script_close(struct script_state *script);

/* Records which coroutine runs from now on, so that an interrupt can set a hook on it. */
void script_set_running(struct script_state *script, lua_State *coroutine);

/* For a signal handler: makes the running coroutine call script_handle_interrupt soon. */
void script_on_signal(struct script_state *script);

/* Ends the isolate if it is over its limit on memory or time. Never raises, or returns INTERRUPT_OVERRUN. */
enum interrupt script_handle_interrupt(struct script_state *script, lua_State *L);

/* Ends the isolate with an error about its excess memory or failed allocation, unless it has ended. */
void script_fail_out_of_memory(struct script_state *script, lua_State *L);

/* For an isolate that has ended: unwinds the Lua stack, so that no more script code runs. */
_Noreturn void script_unwind(lua_State *L);

static inline void script_unwind_if_ended(lua_State *L) {
    if (isolate_has_ended(script_isolate(L)))
        script_unwind(L);
}

void script_checkpoint_slow(lua_State *L);

/* Lets a long loop in C, which no Lua hook can reach, be interrupted. It costs one load and a branch. It
 * raises if the isolate has been killed or is past `event_time`, so hold nothing that would leak. */
static inline void script_checkpoint(lua_State *L) {
    if (__builtin_expect(relaxed_load(&script_of(L)->interrupted), 0))
        script_checkpoint_slow(L);
}

/* Charges the isolate for memory outside the Lua heap; isolate_memory_refund undoes that. If the charge would
 * pass the limit even after a full collection, this ends the isolate and does not return. */
void script_charge(lua_State *L, size_t size);
bool script_try_charge(lua_State *L, size_t size); /* returns false instead of ending the isolate */

/* Calls `function` with one argument, as light userdata, pushes its results and returns their number. If the
 * isolate's memory does not hold the results and `spare` more bytes, this frees what the function made,
 * pushes nothing and returns -1. The function must run no script code, and raise only for memory. */
int script_call_within_limit(lua_State *L, lua_CFunction function, void *argument, size_t spare);

/* A C function that yields continues in a *continuation*, a lua_KFunction. Most ignore these
 * two arguments. */
#define CONTINUATION_ARGS __attribute__((unused)) int status, __attribute__((unused)) lua_KContext context

/* Continuations that return no value, and every value on the stack. */
int continue_return_nothing(lua_State *L, CONTINUATION_ARGS);
int continue_return_all(lua_State *L, CONTINUATION_ARGS);
