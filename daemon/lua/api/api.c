/* The globals and modules that isoport adds to Lua. The `isoport` module starts empty, and each field is
 * defined when it is first read, since most isolates use only a few. */
#include "daemon/lua/api/functions.h"
#include "daemon/lua/api/handle.h"
#include "daemon/lua/codec/bytes.h"
#include "daemon/lua/codec/scalars.h"
#include "daemon/lua/event/async.h"
#include "daemon/lua/event/coroutine.h"
#include "daemon/lua/event/emit.h"
#include "daemon/lua/event/own_port.h"
#include "daemon/lua/event/print.h"
#include "daemon/lua/event/timer.h"
#include "daemon/lua/io/fs.h"
#include "daemon/lua/io/net.h"
#include "daemon/lua/runtime/hooks.h"
#include "daemon/lua/stdlib/library.h"
#include "daemon/lua/stdlib/modules.h"
#include "daemon/lua/vm/table_kind.h"

static const luaL_Reg functions[] = {
    {"port", own_port_open},
    {"send", messaging_send},
    {"try_send", messaging_try_send},
    {"call", messaging_call},
    {"sender", own_port_sender},
    {"addressed", own_port_addressed},
    {"missed", own_port_missed},
    {"register", messaging_register},
    {"try_register", messaging_try_register},
    {"unregister", messaging_unregister},
    {"lookup", messaging_lookup},
    {"watch", messaging_watch},
    {"unwatch", messaging_unwatch},

    {"serve", serve_register},
    {"fail", serve_fail},
    {"method", serve_method},
    {"caller", serve_caller},
    {"emit", emit_part},
    {"is_cancelled", emit_is_cancelled},
    {"on_cancel", async_on_cancel},
    {"call_method", method_calls_call},
    {"post_method", method_calls_post},
    {"stream", method_calls_stream},
    {"proxy", method_calls_proxy},
    {"describe", method_calls_describe},

    {"publish", messaging_publish},
    {"subscribe", messaging_subscribe},
    {"retained", retained_read},
    {"clear_retained", retained_clear_matching},
    {"is_retained", own_port_is_retained},

    {"enqueue", jobs_enqueue},
    {"wait_job", jobs_wait},
    {"cancel_job", jobs_cancel},
    {"job", jobs_current},

    {"spawn", spawn_function},
    {"spawn_file", spawn_file},
    {"run", spawn_run},
    {"exit", spawn_exit},
    {"current", handle_current},
    {"isolate", handle_isolate},
    {"capability", handle_capability},
    {"on_stop", hooks_on_stop},
    {"on_reload", hooks_on_reload},

    {"service", service_call},

    {"timer", timer_once},
    {"periodic", timer_periodic},
    {"sleep", timer_sleep},
    {"now", timer_now},
    {"time", timer_time},
    {"microtask", async_microtask},
    {"future", async_future},
    {"delayed", async_delayed},
    {"completer", async_completer},
    {"all", async_all},
    {"any", async_any},
    {"run_zoned", async_run_zoned},
    {"zone", async_zone},

    {"array", values_array},
    {"map", values_map},
    {"type", values_type},
    {"bytes", bytes_construct},
    {"ext", scalars_construct_ext},
    {"uint64", scalars_construct_uint},
    {NULL, NULL},
};

static bool push_field(lua_State *L, const char *name) {
    const luaL_Reg *function = library_find(functions, name);
    if (function)
        lua_pushcfunction(L, function->func);
    else if (strcmp(name, "null") == 0)
        null_push(L);
    else
        return strcmp(name, "json") == 0 && modules_push_builtin(L, "isoport.json");
    return true;
}

static int index_module(lua_State *L) {
    if (lua_type(L, 2) != LUA_TSTRING || !push_field(L, lua_tostring(L, 2)))
        return 0;
    lua_pushvalue(L, 2);
    lua_pushvalue(L, -2);
    lua_rawset(L, 1);
    return 1;
}

static void touch_field(lua_State *L, const char *name) {
    lua_getfield(L, 1, name);
    lua_pop(L, 1);
}

static int iterate_module(lua_State *L) {
    for (const luaL_Reg *function = functions; function->name; function++)
        touch_field(L, function->name);
    touch_field(L, "null");
    touch_field(L, "json");
    lua_pushcfunction(L, stock_function("_G", "next"));
    lua_pushvalue(L, 1);
    return 2;
}

static int open_module(lua_State *L) {
    static const luaL_Reg metamethods[] = {
        {"__index", index_module}, {"__pairs", iterate_module}, {NULL, NULL}};
    lua_newtable(L);
    lua_createtable(L, 0, 3);
    luaL_setfuncs(L, metamethods, 0);
    lua_pushboolean(L, false);
    lua_setfield(L, -2, "__metatable");
    lua_setmetatable(L, -2);
    return 1;
}

const luaL_Reg api_globals[] = {{"print", print_values}, {NULL, NULL}};
const luaL_Reg api_modules[] = {{"isoport", open_module},
                                {"isoport.fs", fs_open},
                                {"isoport.json", values_open_json},
                                {"isoport.net", net_open},
                                {"isoport.store", store_open_module},
                                {"coroutine", coroutine_open},
                                {NULL, NULL}};
