#include "daemon/lua/api/handle.h"

#include "daemon/base/random.h"
#include "daemon/isolate/control.h"
#include "daemon/lua/codec/arguments.h"

static const char metatable_key;

static const char pause_key[] = "pause_capability", terminate_key[] = "terminate_capability";

static uint64_t read_id(lua_State *L, const char *key, const struct object_class *class) {
    push_option(L, 1, key);
    const struct interned *value = object_test(L, -1, class);
    uint64_t id = value ? value->id : 0;
    lua_pop(L, 1);
    return id;
}

/* Reads the handle at index 1, and its capability under `key`. `key` is NULL if none is needed. */
static struct control_target expect_target(lua_State *L, const char *function, const char *key) {
    uint64_t control_port = lua_istable(L, 1) ? read_id(L, "control_port", &port_class) : 0;
    if (!control_port)
        error_expected(L, 1, function, "self", "an isolate's handle");
    return (struct control_target){script_actor(L)->broker, control_port,
                                   key ? read_id(L, key, &capability_class) : 0};
}

static enum priority expect_priority(lua_State *L, int index, const char *function, const char *argument,
                                     enum priority absent) {
    if (lua_isnoneornil(L, index))
        return absent;
    const char *priority = expect_string(L, index, function, argument, NULL);
    if (strcmp(priority, "immediate") == 0)
        return PRIORITY_IMMEDIATE;
    if (strcmp(priority, "before_next_event") == 0)
        return PRIORITY_BEFORE_NEXT_EVENT;
    error_raise(L, ISO_E_INVALID, "%s: %s must be \"immediate\" or \"before_next_event\", not \"%.40s\"",
                function, argument, priority);
}

static int handle_pause(lua_State *L) {
    struct control_target target = expect_target(L, "handle:pause", pause_key);
    if (lua_isnoneornil(L, 2)) {
        lua_settop(L, 1);
        handle_capability(L);
    }
    struct fault fault;
    if (control_pause(target, expect_capability(L, 2, "handle:pause", "argument 1 (token)"), &fault))
        raise_fault(L, "handle:pause", &fault);
    lua_settop(L, 2);
    return 1;
}

static int handle_resume(lua_State *L) {
    struct control_target target = expect_target(L, "handle:resume", pause_key);
    control_resume(target, expect_capability(L, 2, "handle:resume", "argument 1 (token)"));
    return 0;
}

static int handle_kill(lua_State *L) {
    struct control_target target = expect_target(L, "handle:kill", terminate_key);
    enum priority priority =
        expect_priority(L, 2, "handle:kill", "argument 1 (priority)", PRIORITY_BEFORE_NEXT_EVENT);
    struct fault fault;
    if (control_kill(target, priority, &fault))
        raise_fault(L, "handle:kill", &fault);
    script_unwind_if_ended(L);
    return 0;
}

static int handle_stop(lua_State *L) {
    control_stop(expect_target(L, "handle:stop", terminate_key));
    return 0;
}

static int handle_set_errors_fatal(lua_State *L) {
    const char *function = "handle:set_errors_fatal";
    struct control_target target = expect_target(L, function, terminate_key);
    control_set_errors_fatal(target, expect_boolean(L, 2, function, "argument 1 (flag)"));
    return 0;
}

static uint64_t expect_listener(lua_State *L, const char *function) {
    return expect_port(L, 2, function, "argument 1 (port)");
}

static int handle_ping(lua_State *L) {
    const char *function = "handle:ping";
    struct control_target target = expect_target(L, function, NULL);
    uint64_t listener = expect_listener(L, function);
    enum priority priority = expect_priority(L, 4, function, "argument 3 (priority)", PRIORITY_IMMEDIATE);
    struct fault fault;
    if (control_ping(target, listener, codec_encode(L, 3, "handle:ping: the response"), priority, &fault))
        raise_fault(L, function, &fault);
    return 0;
}

static int handle_add_exit_listener(lua_State *L) {
    const char *function = "handle:add_exit_listener";
    struct control_target target = expect_target(L, function, NULL);
    uint64_t listener = expect_listener(L, function);
    struct value response = codec_encode(L, 3, "handle:add_exit_listener: the response");
    struct fault fault;
    if (control_add_exit_listener(target, listener, response, &fault))
        raise_fault(L, function, &fault);
    return 0;
}

static int handle_remove_exit_listener(lua_State *L) {
    const char *function = "handle:remove_exit_listener";
    struct control_target target = expect_target(L, function, NULL);
    control_remove_exit_listener(target, expect_listener(L, function));
    return 0;
}

static int handle_add_error_listener(lua_State *L) {
    const char *function = "handle:add_error_listener";
    struct control_target target = expect_target(L, function, NULL);
    struct fault fault;
    if (control_add_error_listener(target, expect_listener(L, function), &fault))
        raise_fault(L, function, &fault);
    return 0;
}

static int handle_remove_error_listener(lua_State *L) {
    const char *function = "handle:remove_error_listener";
    struct control_target target = expect_target(L, function, NULL);
    control_remove_error_listener(target, expect_listener(L, function));
    return 0;
}

static void push_metatable(lua_State *L) {
    static const luaL_Reg methods[] = {
        {"add_error_listener", handle_add_error_listener},
        {"add_exit_listener", handle_add_exit_listener},
        {"kill", handle_kill},
        {"pause", handle_pause},
        {"ping", handle_ping},
        {"remove_error_listener", handle_remove_error_listener},
        {"remove_exit_listener", handle_remove_exit_listener},
        {"resume", handle_resume},
        {"set_errors_fatal", handle_set_errors_fatal},
        {"stop", handle_stop},
        {NULL, NULL},
    };
    if (lua_rawgetp(L, LUA_REGISTRYINDEX, &metatable_key) != LUA_TNIL)
        return;
    lua_pop(L, 1);
    lua_createtable(L, 0, 1);
    luaL_newlib(L, methods);
    lua_setfield(L, -2, "__index");
    lua_pushvalue(L, -1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &metatable_key);
}

static void set_capability(lua_State *L, const char *key, uint64_t capability) {
    if (capability) {
        scalars_push_capability(L, capability);
        lua_setfield(L, -2, key);
    }
}

void handle_push(lua_State *L, const struct isolate_handle *handle) {
    lua_createtable(L, 0, 4);
    if (handle->id) {
        lua_pushinteger(L, (lua_Integer)handle->id);
        lua_setfield(L, -2, "id");
    }
    scalars_push_port(L, handle->control_port);
    lua_setfield(L, -2, "control_port");
    set_capability(L, pause_key, handle->pause_capability);
    set_capability(L, terminate_key, handle->terminate_capability);
    push_metatable(L);
    lua_setmetatable(L, -2);
}

int handle_current(lua_State *L) {
    struct isolate_handle handle = isolate_handle(script_isolate(L));
    handle_push(L, &handle);
    return 1;
}

int handle_isolate(lua_State *L) {
    /* Every field of a handle is allowed, so a handle that came in a message can be passed unchanged. */
    static const char *const keys[] = {pause_key, terminate_key, "id", "control_port", NULL};
    const char *function = "iso.isolate";
    struct isolate_handle handle = {.control_port = expect_port(L, 1, function, "argument 1 (control_port)")};
    if (expect_options(L, 2, function, "argument 2 (capabilities)", keys)) {
        if (push_option(L, 2, pause_key))
            handle.pause_capability = expect_capability(L, -1, function, "option 'pause_capability'");
        if (push_option(L, 2, terminate_key))
            handle.terminate_capability = expect_capability(L, -1, function, "option 'terminate_capability'");
        if (push_option(L, 2, "id"))
            handle.id = (uint64_t)expect_integer(L, -1, function, "option 'id'");
    }
    handle_push(L, &handle);
    return 1;
}

int handle_capability(lua_State *L) {
    scalars_push_capability(L, random_id());
    return 1;
}
