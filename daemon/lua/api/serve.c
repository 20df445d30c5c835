/* What a script needs to be a service: iso.serve, and what its handlers can ask and raise. */
#include "daemon/isolate/names.h"
#include "daemon/lua/api/functions.h"
#include "daemon/lua/codec/arguments.h"
#include "daemon/lua/event/async.h"
#include "daemon/lua/event/event_call.h"
#include "daemon/lua/event/failure.h"
#include "daemon/lua/event/own_port.h"
#include "daemon/lua/vm/table_kind.h"
#include "daemon/service/access/access.h"

/* The stack of iso.serve. */
enum { NAME = 1, SERVICE, OPTIONS, HANDLERS, INTERFACE };

static void push_copy_without(lua_State *L, int table, const char *key) {
    lua_newtable(L);
    for (lua_pushnil(L); lua_next(L, table);) {
        lua_pushvalue(L, -2);
        lua_insert(L, -2);
        lua_rawset(L, -4);
    }
    lua_pushstring(L, key);
    lua_pushnil(L);
    lua_rawset(L, -3);
}

/* The stack ends with a method's name and its table. Moves the handler to HANDLERS, and pushes the rest. */
static void split_method(lua_State *L) {
    int method = lua_gettop(L);
    if (lua_type(L, method - 1) != LUA_TSTRING)
        error_expected(L, method - 1, "iso.serve", "each key of 'methods'", "a method's name");
    const char *name = lua_tostring(L, method - 1);
    if (!lua_istable(L, method))
        error_expected(L, method, "iso.serve", lua_pushfstring(L, "the method \"%s\"", name),
                       "a table with a handler");
    lua_pushvalue(L, method - 1);
    push_option(L, method, "handler");
    if (!lua_isfunction(L, method + 2))
        error_expected(L, method + 2, "iso.serve", lua_pushfstring(L, "the handler of \"%s\"", name),
                       "a function");
    lua_rawset(L, HANDLERS);
    push_copy_without(L, method, "handler");
}

/* Pushes HANDLERS, by method, and INTERFACE, which the daemon checks. The script's table is left alone. */
static void split_service(lua_State *L) {
    lua_newtable(L);
    push_copy_without(L, SERVICE, "methods");
    if (push_option(L, SERVICE, "methods")) {
        int methods = lua_gettop(L);
        expect_table(L, methods, "iso.serve", "the service's 'methods'");
        lua_newtable(L);
        for (lua_pushnil(L); lua_next(L, methods); lua_settop(L, methods + 2)) {
            split_method(L);
            lua_pushvalue(L, methods + 2);
            lua_insert(L, -2);
            lua_rawset(L, methods + 1);
        }
        lua_setfield(L, INTERFACE, "methods");
    }
    lua_settop(L, INTERFACE);
}

static void bind_handlers(lua_State *L) {
    for (lua_pushnil(L); lua_next(L, HANDLERS);) {
        async_bind(L, lua_gettop(L));
        lua_pushvalue(L, -2);
        lua_insert(L, -2);
        lua_rawset(L, HANDLERS);
    }
}

static void read_name_options(lua_State *L, struct registration *registration) {
    if (push_option(L, OPTIONS, "kind")) {
        size_t size;
        const char *kind = expect_string(L, -1, "iso.serve", "option 'kind'", &size);
        if (!name_kind_parse(kind, size, &registration->kind) || registration->kind == NAME_TOPIC)
            error_raise(L, ISO_E_INVALID,
                        "iso.serve: option 'kind' must be \"single\" or \"pool\", not \"%.40s\"", kind);
    }
    messaging_read_concurrency(L, OPTIONS, "iso.serve", registration);
}

int serve_register(lua_State *L) {
    static const char *const keys[] = {"kind",   "concurrency",      "label", "keep_alive",
                                       "serial", "errors_are_fatal", NULL};
    struct registration registration = {0};
    registration.name = expect_string(L, NAME, "iso.serve", "argument 1 (name)", &registration.name_size);
    expect_table(L, SERVICE, "iso.serve", "argument 2 (service)");
    lua_settop(L, OPTIONS);
    if (expect_options(L, OPTIONS, "iso.serve", "argument 3 (options)", keys))
        read_name_options(L, &registration);
    lua_settop(L, OPTIONS);
    split_service(L);
    bind_handlers(L);
    struct value interface = codec_encode_flat(L, INTERFACE, "iso.serve: the service");
    registration.interface = value_of(
        memcpy(lua_newuserdatauv(L, interface.size, 0), interface.data, interface.size), interface.size);

    struct port *port = own_port_push_new(L, "iso.serve", HANDLERS, OPTIONS);
    struct fault fault;
    if (!isolate_register_name(port, &registration, &fault))
        return 1;
    lua_replace(L, 1);
    own_port_close(L);
    raise_fault(L, "iso.serve", &fault);
}

int serve_fail(lua_State *L) {
    struct identifier name;
    name.text = expect_string(L, 1, "iso.fail", "argument 1 (name)", &name.size);
    struct fault fault;
    if (identifier_check(name, "failure", &fault))
        raise_fault(L, "iso.fail", &fault);
    expect_string(L, 2, "iso.fail", "argument 2 (message)", NULL);
    lua_settop(L, 3);
    codec_encode(L, 3, "iso.fail: the data"); /* or else the caller would just not get it */
    lua_pushvalue(L, 2);
    error_wrap(L, ISO_E_FAILED);
    lua_pushvalue(L, 1);
    lua_setfield(L, -2, "name");
    lua_pushvalue(L, 3);
    lua_setfield(L, -2, "data");
    failure_mark(L, FAILURE_DECLARED);
    return lua_error(L);
}

int serve_method(lua_State *L) {
    const struct message *message = event_of(L)->message;
    const struct request *call = message ? NULL : event_call(L);
    struct identifier method = message ? message_method(message)
                               : call  ? call_method(call)
                                       : identifier_of(NULL);
    if (method.size)
        lua_pushlstring(L, method.text, method.size);
    else
        lua_pushnil(L);
    return 1;
}

static void release_credentials(lua_State *L, void *credentials) {
    (void)L;
    credentials_release(credentials);
}

int serve_caller(lua_State *L) {
    struct gc_guard *guard = gc_guard_push(L, release_credentials);
    const struct request *call = event_call_of_message(L);
    if (!call)
        error_raise(L, ISO_E_INVALID,
                    "iso.caller: this event has no unanswered call, and a post has no caller");
    const struct credentials *caller;
    struct fault fault;
    if (access_find_caller(call, &caller, &fault))
        raise_fault(L, "iso.caller", &fault);
    /* An allocation may collect a reply function, which answers the call. */
    guard->resource = credentials_retain((struct credentials *)caller);
    lua_createtable(L, 0, 3);
    lua_pushinteger(L, caller->uid);
    lua_setfield(L, -2, "uid");
    if (!caller->gid_is_unmapped) {
        lua_pushinteger(L, caller->gid);
        lua_setfield(L, -2, "gid");
    }
    lua_createtable(L, (int)caller->group_count, 0);
    for (size_t index = 0; index < caller->group_count; index++) {
        lua_pushinteger(L, caller->groups[index]);
        lua_rawseti(L, -2, (lua_Integer)index + 1);
    }
    table_kind_set(L, -1, TABLE_RECEIVED_ARRAY);
    lua_setfield(L, -2, "groups");
    return 1;
}
