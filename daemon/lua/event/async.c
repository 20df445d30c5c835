#include "daemon/lua/event/async.h"

#include "daemon/isolate/answer.h"
#include "daemon/lua/codec/arguments.h"
#include "daemon/lua/event/bug.h"
#include "daemon/lua/event/event_call.h"
#include "daemon/lua/event/failure.h"
#include "daemon/lua/event/on_cancel.h"
#include "daemon/lua/event/print.h"
#include "daemon/lua/event/timer.h"
#include "daemon/lua/stdlib/library.h"
#include "daemon/lua/vm/source.h"
#include "daemon/lua/vm/table_kind.h"
#include "daemon/lua/vm/traceback.h"

#include <stdlib.h>

/* The build makes these from the .lua files. */
extern const char zones_source[], futures_source[];

/* Once loaded, a module's table is in the Lua registry, under the address of its entry here. */
static const struct {
    const char *chunk_name, *source;
} embedded_modules[] = {
    [EMBEDDED_ZONES] = {RUNTIME_CHUNK ".zones", zones_source},
    [EMBEDDED_FUTURES] = {RUNTIME_CHUNK ".futures", futures_source},
};

/* The first isolate to need a module compiles it, and shares the bytecode through an atomic pointer. */
static void load_embedded(lua_State *L, enum embedded_module module) {
    static _Atomic(struct buffer *) compiled[sizeof embedded_modules / sizeof *embedded_modules];
    struct buffer *code = atomic_load_explicit(&compiled[module], memory_order_acquire);
    const char *source = embedded_modules[module].source;
    if (code ? luaL_loadbufferx(L, (const char *)code->data, code->size, "=", "b")
             : luaL_loadbufferx(L, source, strlen(source), embedded_modules[module].chunk_name, "t"))
        lua_error(L);
    if (code || !(code = calloc(1, sizeof *code)))
        return;
    source_dump(L, code);
    if (code->failed || !atomic_compare_exchange_strong(&compiled[module], &(struct buffer *){NULL}, code)) {
        buffer_deinit(code);
        free(code);
    }
}

static void push_embedded(lua_State *L, enum embedded_module module);

static void push_export(lua_State *L, enum embedded_module module, const char *name) {
    push_embedded(L, module);
    lua_getfield(L, -1, name);
    lua_remove(L, -2);
}

static bool is_future(lua_State *L, int index) {
    if (!script_of(L)->has_futures || !lua_istable(L, index) || !lua_getmetatable(L, index))
        return false;
    push_export(L, EMBEDDED_FUTURES, "metatable");
    bool result = lua_rawequal(L, -1, -2);
    lua_pop(L, 2);
    return result;
}

int async_resolve(lua_State *L, lua_KFunction then) {
    if (is_future(L, -1)) {
        push_export(L, EMBEDDED_FUTURES, "await");
        lua_insert(L, -2);
        lua_callk(L, 1, 1, 0, then);
    }
    return then(L, LUA_OK, 0);
}

int async_resolve_result(lua_State *L, lua_KFunction then) {
    struct script_event *event = event_of(L);
    /* The future of a post's handler is part of that handler, if its error would fail the post. */
    if (!event->awaits_result && is_future(L, -1))
        event->awaits_result = event_error_fails_message(L);
    return event->awaits_result ? async_resolve(L, then) : then(L, LUA_OK, 0);
}

/* The primitives, which the embedded modules get in their table `runtime`. */

static int primitive_get_zone(lua_State *L) {
    event_push_zone(L);
    return 1;
}

static int primitive_set_zone(lua_State *L) {
    lua_settop(L, 1);
    event_set_zone(L);
    return 0;
}

static int primitive_microtask(lua_State *L) {
    expect_function(L, 1, "iso.microtask", "argument 1 (fn)");
    lua_settop(L, 1);
    event_call_bind(L, 1);
    event_queue(L, QUEUE_LAST);
    return 0;
}

static int primitive_inherit_call(lua_State *L) {
    lua_settop(L, 1);
    event_call_bind(L, 1);
    return 1;
}

static int primitive_is_cancellation(lua_State *L) {
    lua_pushboolean(L, failure_kind_of(L, 1) == FAILURE_CANCELLED);
    return 1;
}

/* Takes a function or a parked event, and queues it ahead of the other microtasks. */
static int primitive_notify(lua_State *L) {
    lua_settop(L, 1);
    if (lua_isfunction(L, 1) || event_unpark(L))
        event_queue(L, QUEUE_FIRST);
    return 0;
}

static int primitive_event_to_park(lua_State *L) {
    event_check_can_suspend(L, "future:await");
    event_push(L, event_of(L));
    return 1;
}

static int primitive_is_call(lua_State *L) {
    const struct message *message = event_of(L)->message;
    lua_pushboolean(L, message && message->call);
    return 1;
}

static int primitive_error_fails_message(lua_State *L) {
    lua_pushboolean(L, event_error_fails_message(L));
    return 1;
}

/* Takes a handler's result and returns it. A future is awaited first, if the event awaits its result. */
static int primitive_await_result(lua_State *L) {
    lua_settop(L, 1);
    return async_resolve_result(L, continue_return_all);
}

static int primitive_discard_writes(lua_State *L) {
    isolate_discard_writes(script_isolate(L));
    return 0;
}

static int primitive_is_future(lua_State *L) {
    lua_pushboolean(L, is_future(L, 1));
    return 1;
}

static int primitive_new_array(lua_State *L) {
    lua_newtable(L);
    table_kind_set(L, -1, TABLE_ARRAY);
    return 1;
}

/* A message handler passes its error, so the function that raised that is at level 2. */
static int primitive_traceback(lua_State *L) {
    bug_classify(L, 1, 2);
    traceback_push(L);
    return 1;
}

/* Takes (error, traceback). */
static int primitive_report(lua_State *L) {
    lua_settop(L, 2);
    failure_report(L, 1, 2);
    return 0;
}

/* Takes (value, function, argument, expected). */
static int primitive_expected(lua_State *L) {
    error_expected(L, 1, lua_tostring(L, 2), lua_tostring(L, 3), lua_tostring(L, 4));
}

static int primitive_invalid(lua_State *L) {
    error_raise(L, ISO_E_INVALID, "%s", lua_tostring(L, 1));
}

/* Takes (spec, function, argument). */
static int primitive_expect_spec_keys(lua_State *L) {
    static const char *const keys[] = {"values",
                                       "on_error",
                                       "print",
                                       "create_timer",
                                       "create_periodic",
                                       "schedule_microtask",
                                       "register_callback",
                                       "run",
                                       "fork",
                                       NULL};
    expect_options(L, 1, lua_tostring(L, 2), lua_tostring(L, 3), keys);
    return 0;
}

/* The embedded modules get stock functions here too, because a script may have changed any global. */
static void push_primitives(lua_State *L) {
    static const luaL_Reg primitives[] = {
        {"await_result", primitive_await_result},
        {"discard_writes", primitive_discard_writes},
        {"error_fails_message", primitive_error_fails_message},
        {"event_to_park", primitive_event_to_park},
        {"expect_spec_keys", primitive_expect_spec_keys},
        {"expected", primitive_expected},
        {"get_zone", primitive_get_zone},
        {"inherit_call", primitive_inherit_call},
        {"invalid", primitive_invalid},
        {"is_call", primitive_is_call},
        {"is_cancellation", primitive_is_cancellation},
        {"is_future", primitive_is_future},
        {"microtask", primitive_microtask},
        {"new_array", primitive_new_array},
        {"notify", primitive_notify},
        {"on_cancel", on_cancel_add},
        {"park", event_park},
        {"periodic", timer_start_periodic},
        {"print", print_line},
        {"raise_again", traceback_raise_again},
        {"report", primitive_report},
        {"set_zone", primitive_set_zone},
        {"timer", timer_start_once},
        {"traceback", primitive_traceback},
        {NULL, NULL},
    };
    static const char *const stock[] = {"ipairs", "next", "setmetatable", "type",
                                        "xpcall", "pack", "unpack",       NULL};
    luaL_newlib(L, primitives);
    table_kind_push_local_mark(L);
    lua_setfield(L, -2, "local_mark");
    for (const char *const *name = stock; *name; name++) {
        lua_CFunction global = stock_function("_G", *name);
        lua_pushcfunction(L, global ? global : stock_function("table", *name));
        lua_setfield(L, -2, *name);
    }
}

static void push_embedded(lua_State *L, enum embedded_module module) {
    if (lua_rawgetp(L, LUA_REGISTRYINDEX, &embedded_modules[module]) != LUA_TNIL)
        return;
    lua_pop(L, 1);
    load_embedded(L, module);
    push_primitives(L);
    if (module == EMBEDDED_FUTURES)
        push_embedded(L, EMBEDDED_ZONES);
    lua_call(L, module == EMBEDDED_FUTURES ? 2 : 1, 1);
    lua_pushvalue(L, -1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &embedded_modules[module]);
    script_of(L)->has_zones = true;
    script_of(L)->has_futures |= module == EMBEDDED_FUTURES;
}

int async_forward(lua_State *L, enum embedded_module module, const char *name) {
    push_export(L, module, name);
    lua_insert(L, 1);
    lua_callk(L, lua_gettop(L) - 1, LUA_MULTRET, 0, continue_return_all);
    return lua_gettop(L);
}

void async_bind(lua_State *L, int index) {
    if (!event_of(L)->is_in_zone)
        return;
    push_export(L, EMBEDDED_ZONES, "bind_handler");
    lua_pushvalue(L, index);
    lua_call(L, 1, 1);
    lua_replace(L, index);
}

int async_microtask(lua_State *L) {
    expect_function(L, 1, "iso.microtask", "argument 1 (fn)");
    return event_of(L)->is_in_zone ? async_forward(L, EMBEDDED_ZONES, "microtask") : primitive_microtask(L);
}

int async_on_cancel(lua_State *L) {
    expect_function(L, 1, "iso.on_cancel", "argument 1 (fn)");
    return event_of(L)->is_in_zone ? async_forward(L, EMBEDDED_ZONES, "on_cancel") : on_cancel_add(L);
}

int async_future(lua_State *L) {
    expect_function(L, 1, "iso.future", "argument 1 (fn)");
    lua_pushinteger(L, 0);
    lua_insert(L, 1);
    return async_forward(L, EMBEDDED_FUTURES, "delayed");
}

int async_delayed(lua_State *L) {
    timer_expect_delay(L, 1, "iso.delayed");
    if (!lua_isnoneornil(L, 2))
        expect_function(L, 2, "iso.delayed", "argument 2 (fn)");
    return async_forward(L, EMBEDDED_FUTURES, "delayed");
}

int async_completer(lua_State *L) {
    return async_forward(L, EMBEDDED_FUTURES, "completer");
}

static int combine(lua_State *L, const char *function, const char *name) {
    if (!lua_istable(L, 1) || is_future(L, 1))
        error_expected(L, 1, function, "argument 1 (futures)", "a list of futures");
    return async_forward(L, EMBEDDED_FUTURES, name);
}

int async_all(lua_State *L) {
    return combine(L, "iso.all", "all");
}

int async_any(lua_State *L) {
    return combine(L, "iso.any", "any");
}

int async_run_zoned(lua_State *L) {
    expect_function(L, 1, "iso.run_zoned", "argument 1 (fn)");
    return async_forward(L, EMBEDDED_ZONES, "run_zoned");
}

int async_zone(lua_State *L) {
    return async_forward(L, EMBEDDED_ZONES, "current");
}
