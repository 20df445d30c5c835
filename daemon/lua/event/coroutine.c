/* A yield goes only to the nearest resume. So when the runtime slices or suspends an event inside one of the
 * script's coroutines, our `resume` yields in turn, and resumes that coroutine when the event continues.
 * Meanwhile the coroutine is reserved: other events see it as "normal", and cannot resume it. */
#include "daemon/lua/event/coroutine.h"

#include "daemon/lua/event/bug.h"
#include "daemon/lua/event/event.h"

/* Lua bounds the C stack by counting nested C calls, but closing a coroutine restarts that count. So we
 * refuse to close past this depth, which leaves enough of a worker's 2 MiB for one full count. */
enum { CLOSE_STACK_LIMIT = 512 << 10 };

enum resume_style { STYLE_RESUME, STYLE_WRAP };

static const char zones_key;

static lua_State *expect_coroutine(lua_State *L) {
    luaL_checktype(L, 1, LUA_TTHREAD);
    return lua_tothread(L, 1);
}

static bool is_event(lua_State *L, lua_State *coroutine) {
    return event_of(L)->coroutine == coroutine;
}

enum coroutine_status { STATUS_SUSPENDED, STATUS_DEAD, STATUS_RUNNING, STATUS_NORMAL };
static const char *const status_names[] = {"suspended", "dead", "running", "normal"};

static enum coroutine_status status_of(lua_State *L, lua_State *coroutine) {
    if (coroutine == L)
        return STATUS_RUNNING;
    if (coroutine_is_reserved(coroutine))
        return STATUS_NORMAL;
    int status = lua_status(coroutine);
    return status == LUA_YIELD || (status == LUA_OK && lua_gettop(coroutine)) ? STATUS_SUSPENDED
                                                                              : STATUS_DEAD;
}

static void enter(lua_State *L, lua_State *coroutine, struct resumer *resumer, bool passes_yields) {
    struct script_state *script = script_of(L);
    *resumer = (struct resumer){L, script->resumer, !passes_yields || !script_can_yield(L)};
    script->resumer = resumer;
    coroutine_set_reserved(coroutine, true);
    script_set_running(script, coroutine);
}

static void leave(lua_State *L, lua_State *coroutine, const struct resumer *resumer) {
    struct script_state *script = script_of(L);
    script->resumer = resumer->outer;
    script_set_running(script, L);
    /* Hooks stay off in a coroutine that the hook has unwound, so its __close handlers must never run. */
    if (relaxed_load(&script->interrupted) && script_handle_interrupt(script, L) == INTERRUPT_END)
        script_unwind(L);
    coroutine_set_reserved(coroutine, script->yield_reason != YIELD_NONE);
}

/* Lua 5.4.5 added the argument `from`, and 5.4.6 moved it to a new function. */
static int close_coroutine(lua_State *coroutine, lua_State *from) {
#if LUA_VERSION_RELEASE_NUM >= 50406
    return lua_closethread(coroutine, from);
#elif LUA_VERSION_RELEASE_NUM == 50405
    return lua_resetthread(coroutine, from);
#else
    (void)from;
    return lua_resetthread(coroutine);
#endif
}

/* Closes the coroutine, which runs its __close handlers. On failure, the error is on top of its stack. */
static int reset(lua_State *L, lua_State *coroutine) {
    if (script_of(L)->stack_base - (const char *)__builtin_frame_address(0) > CLOSE_STACK_LIMIT)
        luaL_error(L, "C stack overflow");
    struct resumer resumer;
    enter(L, coroutine, &resumer, false);
    int status = close_coroutine(coroutine, L);
    leave(L, coroutine, &resumer);
    return status;
}

/* A coroutine that yields inside zone:run leaves that zone, and enters it again when resumed. This pushes the
 * table that maps each such coroutine to its zone, or to false for the root. */
static void push_zones(lua_State *L) {
    object_push_weak_table(L, &zones_key, "k");
}

/* For enter_zone and leave_zone, the stack holds the coroutine and then its resumer's zone. */
static void enter_zone(lua_State *L) {
    push_zones(L);
    lua_pushvalue(L, 1);
    if (lua_rawget(L, -2) != LUA_TNIL)
        event_set_zone(L);
    lua_settop(L, 2);
}

static void leave_zone(lua_State *L) {
    push_zones(L);
    lua_pushvalue(L, 1);
    event_push_zone(L);
    if (lua_rawequal(L, -1, 2)) {
        lua_pop(L, 1);
        lua_pushnil(L);
    } else if (lua_isnil(L, -1)) {
        lua_pop(L, 1);
        lua_pushboolean(L, false);
    }
    lua_rawset(L, -3);
    lua_pushvalue(L, 2);
    event_set_zone(L);
    lua_settop(L, 2);
}

/* Reports the error on top of the stack: coroutine.resume returns it, and a wrapped function raises it. */
static int fail(lua_State *L, enum resume_style style, bool is_bug) {
    if (style == STYLE_RESUME) {
        lua_pushboolean(L, false);
        lua_insert(L, -2);
        return 2;
    }
    if (lua_type(L, -1) == LUA_TSTRING) {
        luaL_where(L, 1);
        lua_insert(L, -2);
        lua_concat(L, 2);
        bug_remember(L, -1, is_bug);
    }
    return lua_error(L);
}

static int fail_with_text(lua_State *L, enum resume_style style, const char *reason) {
    lua_pushstring(L, reason);
    return fail(L, style, true);
}

static int continue_coroutine(lua_State *L, int status, lua_KContext style);

static int run_coroutine(lua_State *L, enum resume_style style, int argument_count) {
    lua_State *coroutine = lua_tothread(L, 1);
    struct resumer resumer;
    int result_count;
    enter(L, coroutine, &resumer, true);
    int status = lua_resume(coroutine, L, argument_count, &result_count);
    leave(L, coroutine, &resumer);
    if (script_of(L)->yield_reason != YIELD_NONE)
        return lua_yieldk(L, 0, style, continue_coroutine);

    bool has_failed = status != LUA_OK && status != LUA_YIELD;
    bool is_bug = has_failed && bug_classify(coroutine, -1, 0);
    /* If lua_resume refused to start, the coroutine has not changed, and must not be closed. */
    if (has_failed && style == STYLE_WRAP && lua_status(coroutine) == status)
        reset(L, coroutine);
    if (script_of(L)->has_zones)
        leave_zone(L);
    if (has_failed) {
        lua_xmove(coroutine, L, 1);
        return fail(L, style, is_bug);
    }
    if (!lua_checkstack(L, result_count + 1)) {
        lua_pop(coroutine, result_count);
        return fail_with_text(L, style, "too many results to resume");
    }
    lua_pushboolean(L, true);
    lua_xmove(coroutine, L, result_count);
    return result_count + (style == STYLE_RESUME);
}

static int continue_coroutine(lua_State *L, int status, lua_KContext style) {
    (void)status;
    return run_coroutine(L, (enum resume_style)style, 0);
}

/* The stack holds the coroutine and its arguments. */
static int resume(lua_State *L, enum resume_style style) {
    lua_State *coroutine = lua_tothread(L, 1);
    int argument_count = lua_gettop(L) - 1;
    enum coroutine_status status = status_of(L, coroutine);
    if (status != STATUS_SUSPENDED)
        return fail_with_text(L, style,
                              status == STATUS_DEAD ? "cannot resume dead coroutine"
                                                    : "cannot resume non-suspended coroutine");
    if (!lua_checkstack(coroutine, argument_count))
        return fail_with_text(L, style, "too many arguments to resume");
    lua_xmove(L, coroutine, argument_count);
    event_push_zone(L);
    if (script_of(L)->has_zones)
        enter_zone(L);
    /* If lua_resume refuses, it allocates its message unprotected, so first check that there is memory. */
    script_checkpoint(L);
    return run_coroutine(L, style, argument_count);
}

static int coroutine_resume(lua_State *L) {
    expect_coroutine(L);
    return resume(L, STYLE_RESUME);
}

static int coroutine_create(lua_State *L) {
    luaL_checktype(L, 1, LUA_TFUNCTION);
    lua_State *coroutine = lua_newthread(L);
    lua_pushvalue(L, 1);
    lua_xmove(L, coroutine, 1);
    return 1;
}

static int call_wrapped(lua_State *L) {
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_insert(L, 1);
    return resume(L, STYLE_WRAP);
}

static int coroutine_wrap(lua_State *L) {
    coroutine_create(L);
    lua_pushcclosure(L, call_wrapped, 1);
    return 1;
}

static int coroutine_close(lua_State *L) {
    lua_State *coroutine = expect_coroutine(L);
    enum coroutine_status status = status_of(L, coroutine);
    if (status != STATUS_SUSPENDED && status != STATUS_DEAD)
        return luaL_error(L, "cannot close a %s coroutine", status_names[status]);
    event_push_zone(L);
    bool is_clean = reset(L, coroutine) == LUA_OK;
    event_set_zone(L);
    lua_pushboolean(L, is_clean);
    if (is_clean)
        return 1;
    lua_xmove(coroutine, L, 1);
    return 2;
}

static int coroutine_status(lua_State *L) {
    lua_pushstring(L, status_names[status_of(L, expect_coroutine(L))]);
    return 1;
}

/* To the script, an event's own coroutine looks like Lua's main thread. */

static int coroutine_yield(lua_State *L) {
    if (is_event(L, L))
        return luaL_error(L, "attempt to yield from outside a coroutine");
    return lua_yield(L, lua_gettop(L));
}

static int coroutine_isyieldable(lua_State *L) {
    lua_State *coroutine = lua_isnone(L, 1) ? L : expect_coroutine(L);
    lua_pushboolean(L, !is_event(L, coroutine) && lua_isyieldable(coroutine));
    return 1;
}

static int coroutine_running(lua_State *L) {
    lua_pushthread(L);
    lua_pushboolean(L, is_event(L, L));
    return 2;
}

int coroutine_open(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"close", coroutine_close},   {"create", coroutine_create},   {"isyieldable", coroutine_isyieldable},
        {"resume", coroutine_resume}, {"running", coroutine_running}, {"status", coroutine_status},
        {"wrap", coroutine_wrap},     {"yield", coroutine_yield},     {NULL, NULL},
    };
    luaL_newlib(L, functions);
    return 1;
}
