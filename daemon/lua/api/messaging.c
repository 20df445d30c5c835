/* What a script can do with any port or name: send, publish, call, register, look up and watch. */
#include "daemon/delivery/lookup.h"
#include "daemon/delivery/watch.h"
#include "daemon/isolate/names.h"
#include "daemon/lua/api/functions.h"
#include "daemon/lua/codec/arguments.h"
#include "daemon/lua/event/event.h"
#include "daemon/lua/event/own_port.h"
#include "daemon/topic/publish.h"

static int push_send_result(lua_State *L, int error) {
    lua_pushboolean(L, !error);
    if (!error)
        return 1;
    script_unwind_if_ended(L);
    lua_pushstring(L, error_name(error));
    return 2;
}

static int finish_send(lua_State *L, CONTINUATION_ARGS) {
    return push_send_result(L, event_blocked_send(L)->error);
}

static void read_send_options(lua_State *L, const struct error_wording *wording, struct send *send) {
    static const char *const keys[] = {"timeout", "bounce", "optional", NULL};
    if (!expect_options(L, 3, wording->function, wording->last_argument, keys))
        return;
    read_boolean_option(L, 3, wording->function, "optional", &send->optional);
    if (push_option(L, 3, "timeout"))
        send->timeout_ms = expect_timeout(L, -1, wording->function, "option 'timeout'", TIMEOUT_DEFAULT);
    if (push_option(L, 3, "bounce"))
        send->bounce = own_port_expect(L, -1, wording->function, "option 'bounce'")->id;
}

int messaging_post(lua_State *L, const struct error_wording *wording, struct address to,
                   struct identifier method, bool may_wait) {
    struct send send = {.to = to, .method = method, .timeout_ms = TIMEOUT_DEFAULT};
    if (lua_gettop(L) > 2)
        read_send_options(L, wording, &send);
    send.if_full = may_wait && script_can_yield(L) ? IF_FULL_WAIT : IF_FULL_FAIL;
    send.value = codec_encode(L, 2, wording->message);
    struct blocked_send *blocked;
    struct fault fault;
    int error = post_or_publish(script_actor(L), &send, POST_PLAIN, &blocked, &fault);
    if (error == ISO_E_INVALID)
        raise_fault(L, wording->function, &fault);
    return !error && blocked ? event_await_blocked_send(L, finish_send) : push_send_result(L, error);
}

static int post(lua_State *L, const struct error_wording *wording, struct address to, bool may_wait) {
    return messaging_post(L, wording, to, identifier_of(NULL), may_wait);
}

int messaging_send(lua_State *L) {
    static const struct error_wording wording = {"iso.send", "iso.send: the message", "argument 3 (options)"};
    return post(L, &wording, expect_address(L, 1, wording.function, "argument 1 (to)"), true);
}

int messaging_try_send(lua_State *L) {
    static const struct error_wording wording = {"iso.try_send", "iso.try_send: the message",
                                                 "argument 3 (options)"};
    return post(L, &wording, expect_address(L, 1, wording.function, "argument 1 (to)"), false);
}

static int port_send(lua_State *L) {
    static const struct error_wording wording = {"port:send", "port:send: the message",
                                                 "argument 2 (options)"};
    return post(L, &wording, (struct address){.port = expect_port(L, 1, wording.function, "self")}, true);
}

static int finish_publish(lua_State *L, CONTINUATION_ARGS) {
    const struct blocked_send *blocked = event_blocked_send(L);
    if (!blocked->error)
        return push_send_result(L, 0);
    struct fault fault;
    blocked_send_explain(blocked, &fault);
    raise_fault(L, "iso.publish", &fault);
}

int messaging_publish(lua_State *L) {
    static const char *const keys[] = {"retain", "bounce", NULL};
    struct send send = {.timeout_ms = TIMEOUT_DEFAULT,
                        .if_full = script_can_yield(L) ? IF_FULL_WAIT : IF_FULL_FAIL};
    send.to.name = expect_string(L, 1, "iso.publish", "argument 1 (name)", &send.to.name_size);
    bool retains = false;
    if (expect_options(L, 3, "iso.publish", "argument 3 (options)", keys)) {
        read_boolean_option(L, 3, "iso.publish", "retain", &retains);
        if (push_option(L, 3, "bounce"))
            send.bounce = own_port_expect(L, -1, "iso.publish", "option 'bounce'")->id;
    }
    send.value = codec_encode(L, 2, "iso.publish: the message");
    struct blocked_send *blocked;
    struct fault fault;
    if (post_or_publish(script_actor(L), &send, retains ? POST_RETAIN : POST_PUBLISH, &blocked, &fault))
        raise_fault(L, "iso.publish", &fault);
    return blocked ? event_await_blocked_send(L, finish_publish) : push_send_result(L, 0);
}

static int finish_iso_call(lua_State *L, CONTINUATION_ARGS) {
    return event_return_result(L, "iso.call");
}

static int finish_port_call(lua_State *L, CONTINUATION_ARGS) {
    return event_return_result(L, "port:call");
}

struct request *messaging_begin_call(lua_State *L, const char *function, const struct send *send) {
    struct request *request;
    struct blocked_send *blocked;
    struct fault fault;
    if (send_call(script_actor(L), send, &request, &blocked, &fault)) {
        script_unwind_if_ended(L);
        lua_pushfstring(L, "%s: %s", function, fault.text);
        error_wrap(L, fault.code);
        lua_pushboolean(L, false);
        lua_setfield(L, -2, "delivered");
        lua_error(L);
    }
    script_of(L)->has_blocked_send = blocked != NULL;
    return request;
}

static int call(lua_State *L, const struct error_wording *wording, struct address to, lua_KFunction then) {
    struct send send = {.to = to, .if_full = IF_FULL_WAIT};
    send.timeout_ms = expect_timeout(L, 3, wording->function, wording->last_argument, TIMEOUT_DEFAULT);
    event_check_can_suspend(L, wording->function);
    send.value = codec_encode(L, 2, wording->message);
    return event_await(L, messaging_begin_call(L, wording->function, &send), then);
}

int messaging_call(lua_State *L) {
    static const struct error_wording wording = {"iso.call", "iso.call: the message", "argument 3 (timeout)"};
    return call(L, &wording, expect_address(L, 1, wording.function, "argument 1 (to)"), finish_iso_call);
}

static int port_call(lua_State *L) {
    static const struct error_wording wording = {"port:call", "port:call: the message",
                                                 "argument 2 (timeout)"};
    struct address to = {.port = expect_port(L, 1, wording.function, "self")};
    return call(L, &wording, to, finish_port_call);
}

static void read_kind(lua_State *L, const char *function, struct registration *registration) {
    size_t size;
    const char *kind = expect_string(L, 3, function, "argument 3 (kind)", &size);
    if (!name_kind_parse(kind, size, &registration->kind))
        error_raise(L, ISO_E_INVALID,
                    "%s: argument 3 (kind) must be \"single\", \"pool\" or \"topic\", not \"%.40s\"",
                    function, kind);
}

void messaging_read_concurrency(lua_State *L, int options, const char *function,
                                struct registration *registration) {
    if (!push_option(L, options, "concurrency"))
        return;
    lua_Integer concurrency = lua_type(L, -1) == LUA_TNUMBER ? lua_tointeger(L, -1) : 0;
    if (registration->kind != NAME_POOL || concurrency < 1 || concurrency > INT32_MAX)
        error_raise(L, ISO_E_INVALID,
                    "%s: option 'concurrency' is for a pool, and must be a whole number above 0", function);
    registration->concurrency = (uint32_t)concurrency;
}

static int register_name(lua_State *L, const char *function, bool raises_if_taken) {
    static const char *const keys[] = {"concurrency", NULL};
    struct registration registration = {0};
    lua_settop(L, 4);
    registration.name = expect_string(L, 1, function, "argument 1 (name)", &registration.name_size);
    struct port *port = own_port_expect(L, 2, function, "argument 2 (port)");
    if (!lua_isnil(L, 3))
        read_kind(L, function, &registration);
    if (expect_options(L, 4, function, "argument 4 (options)", keys))
        messaging_read_concurrency(L, 4, function, &registration);
    struct fault fault;
    int error = isolate_register_name(port, &registration, &fault);
    if (error && (error != ISO_E_EXISTS || raises_if_taken))
        raise_fault(L, function, &fault);
    lua_pushboolean(L, !error);
    return 1;
}

int messaging_register(lua_State *L) {
    return register_name(L, "iso.register", true);
}

int messaging_try_register(lua_State *L) {
    return register_name(L, "iso.try_register", false);
}

int messaging_subscribe(lua_State *L) {
    struct registration registration = {.kind = NAME_TOPIC};
    registration.name = expect_string(L, 1, "iso.subscribe", "argument 1 (pattern)", &registration.name_size);
    struct port *port = own_port_expect(L, 2, "iso.subscribe", "argument 2 (port)");
    struct fault fault;
    if (isolate_register_name(port, &registration, &fault))
        raise_fault(L, "iso.subscribe", &fault);
    lua_pushboolean(L, true);
    return 1;
}

int messaging_unregister(lua_State *L) {
    size_t size;
    const char *name = expect_string(L, 1, "iso.unregister", "argument 1 (name)", &size);
    uint64_t port = lua_isnoneornil(L, 2) ? 0 : expect_port(L, 2, "iso.unregister", "argument 2 (port)");
    struct fault fault;
    int error = name_unregister(script_actor(L), name, size, port, false, &fault);
    if (error == ISO_E_INVALID)
        raise_fault(L, "iso.unregister", &fault);
    lua_pushboolean(L, !error);
    return 1;
}

static int push_port_or_nil(lua_State *L, uint64_t id) {
    if (id)
        scalars_push_port(L, id);
    else
        lua_pushnil(L);
    return 1;
}

static int finish_lookup(lua_State *L, CONTINUATION_ARGS) {
    const struct request *request = event_result(L);
    if (request->error && request->error != ISO_E_NOT_FOUND && request->error != ISO_E_TIMEOUT) {
        struct fault fault;
        request_explain(request, &fault);
        raise_fault(L, "iso.lookup", &fault);
    }
    return push_port_or_nil(L, request->error ? 0 : request->port);
}

int messaging_lookup(lua_State *L) {
    size_t size;
    const char *name = expect_string(L, 1, "iso.lookup", "argument 1 (name)", &size);
    int64_t wait;
    if (lua_isboolean(L, 2))
        wait = lua_toboolean(L, 2) ? TIMEOUT_FOREVER : 0;
    else
        wait = expect_timeout(L, 2, "iso.lookup", "argument 2 (wait)", 0);
    if (wait || name_is_remote(script_actor(L)->broker, name, size))
        event_check_can_suspend(L, "iso.lookup");
    uint64_t id;
    struct request *request;
    struct fault fault;
    int error = name_lookup(script_actor(L), name, size, wait, &id, &request, &fault);
    if (error == ISO_E_NOT_FOUND)
        return push_port_or_nil(L, 0);
    if (error)
        raise_fault(L, "iso.lookup", &fault);
    return request ? event_await(L, request, finish_lookup) : push_port_or_nil(L, id);
}

int messaging_watch(lua_State *L) {
    uint64_t port = expect_port(L, 1, "iso.watch", "argument 1 (port)");
    struct fault fault;
    if (watch_add(own_port_expect(L, 2, "iso.watch", "argument 2 (listener)"), port, &fault))
        raise_fault(L, "iso.watch", &fault);
    return 0;
}

int messaging_unwatch(lua_State *L) {
    uint64_t port = expect_port(L, 1, "iso.unwatch", "argument 1 (port)");
    const struct port_value *listener =
        object_expect(L, 2, &port_class, "iso.unwatch", "argument 2 (listener)");
    if (listener->own) /* a port that this isolate does not own has none of its watches */
        watch_remove(own_port_expect(L, 2, "iso.unwatch", "argument 2 (listener)"), port);
    return 0;
}

static int port_to_string(lua_State *L) {
    lua_pushfstring(L, "port: %I", (lua_Integer)expect_port(L, 1, "tostring", "argument 1"));
    return 1;
}

static bool push_port_field(lua_State *L, struct object *object, const char *name) {
    if (name[0] != 'i' || strcmp(name, "id") != 0)
        return false;
    lua_pushinteger(L, (lua_Integer)container_of(object, struct interned, object)->id);
    return true;
}

static const luaL_Reg port_methods[] = {
    {"send", port_send},         {"call", port_call},       {"receive", own_port_receive},
    {"listen", own_port_listen}, {"close", own_port_close}, {NULL, NULL},
};

const struct object_class port_class = {
    .noun = "a port",
    .metamethods =
        (const luaL_Reg[]){{"__tostring", port_to_string}, {"__close", own_port_close}, {NULL, NULL}},
    .methods = port_methods,
    .push_field = push_port_field,
};
