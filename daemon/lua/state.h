/* An isolate's Lua state, as the rest of the runtime sees it. Only the isolate's runner uses it. */
#pragma once

#include "daemon/isolate/isolate.h"

#include <lauxlib.h>
#include <lua.h>

struct group;

struct state {
    struct isolate *isolate;
    struct group *group;
    const void *lazy_globals; /* the globals, until all are put in; see library.c */
    uint64_t settled_globals; /* a bit for each that is no longer to be put in */
    atomic_bool interrupted;  /* set by a signal on this same thread, so it needs no ordering */
};

/* A coroutine's extra space points to its state, or one byte further while the runtime holds the coroutine
 * and no script may resume or close it. */
static inline char **state_mark(lua_State *L) {
    return lua_getextraspace(L);
}

static inline bool state_holds(lua_State *L) {
    return (uintptr_t)*state_mark(L) & 1;
}

static inline struct state *state_of(lua_State *L) {
    return (struct state *)(void *)(*state_mark(L) - state_holds(L));
}

static inline void state_hold(lua_State *L, bool held) {
    *state_mark(L) = (char *)state_of(L) + held;
}

static inline struct isolate *state_isolate(lua_State *L) {
    return state_of(L)->isolate;
}

static inline struct group *state_group(lua_State *L) {
    return state_of(L)->group;
}

void state_check_interrupt(lua_State *L);

/* For a C loop that no hook reaches: one load and a branch. It does not return if the isolate has been killed
 * or is past `event_time`, so the caller may hold nothing that an error would leak. */
static inline void state_checkpoint(lua_State *L) {
    if (__builtin_expect(relaxed_load(&state_of(L)->interrupted), 0))
        state_check_interrupt(L);
}

/* For memory that the isolate holds outside the Lua heap. Where that would pass its limit even after a full
 * collection, this ends the isolate and does not return. Give it back with isolate_memory_refund. */
void state_charge(lua_State *L, size_t size);
