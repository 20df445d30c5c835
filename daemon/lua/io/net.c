#include "daemon/lua/io/net.h"

#include "daemon/lua/codec/arguments.h"
#include "daemon/lua/codec/bytes.h"
#include "daemon/lua/event/event.h"

enum { MAX_LINE_LENGTH = 65536, CONNECT_TIMEOUT_MS = 30000 };

static struct socket_value *expect_self(lua_State *L, enum socket_kind kind, const char *function) {
    struct socket_value *value =
        object_expect(L, 1, &socket_classes[kind], function, "self (call it with a colon)");
    if (!value->handle)
        error_raise(L, ISO_E_CLOSED, "%s: the socket is closed, or another receiver has taken it", function);
    return value;
}

static void expect_endpoint(lua_State *L, int index, const char *function, const char *argument,
                            struct endpoint *out) {
    size_t size;
    const char *text = expect_string(L, index, function, argument, &size);
    struct fault fault;
    if (endpoint_parse(out, text, size, &fault))
        raise_fault(L, function, &fault);
}

static int bind_to(lua_State *L, const char *function, enum socket_kind kind, bool has_address) {
    struct endpoint at;
    if (has_address)
        expect_endpoint(L, 1, function, "argument 1 (address)", &at);
    struct socket_value *value = socket_value_new(L, kind);
    struct fault fault;
    if (driver_of(L)->bind(script_isolate(L), kind, has_address ? &at : NULL, &value->handle, &fault))
        raise_fault(L, function, &fault);
    socket_value_charge(L);
    return 1;
}

static int net_listen(lua_State *L) {
    return bind_to(L, "net.listen", SOCKET_LISTENER, true);
}

static int net_udp(lua_State *L) {
    return bind_to(L, "net.udp", SOCKET_DATAGRAM, !lua_isnoneornil(L, 1));
}

static int dial(lua_State *L, const char *function, enum socket_kind kind) {
    struct endpoint to;
    expect_endpoint(L, 1, function, "argument 1 (address)", &to);
    int64_t timeout = expect_timeout(L, 2, function, "argument 2 (timeout)", CONNECT_TIMEOUT_MS);
    event_check_can_suspend(L, function);
    lua_settop(L, 0);
    struct socket_value *value = socket_value_new(L, kind);
    struct fault fault;
    if (driver_of(L)->dial(script_isolate(L), kind, &to, &value->handle, &fault))
        raise_fault(L, function, &fault);
    return net_perform(L, function, (struct socket_operation){.verb = SOCKET_CONNECT}, timeout);
}

static int net_connect(lua_State *L) {
    return dial(L, "net.connect", SOCKET_STREAM);
}

static int net_connect_udp(lua_State *L) {
    return dial(L, "net.connect_udp", SOCKET_DATAGRAM);
}

static int perform(lua_State *L, const char *function, struct socket_operation operation, int timeout_index) {
    static const char *const arguments[] = {
        [2] = "argument 1 (timeout)", "argument 2 (timeout)", "argument 3 (timeout)"};
    return net_perform(L, function, operation,
                       expect_timeout(L, timeout_index, function, arguments[timeout_index], TIMEOUT_FOREVER));
}

static int server_accept(lua_State *L) {
    expect_self(L, SOCKET_LISTENER, "server:accept");
    return perform(L, "server:accept", (struct socket_operation){.verb = SOCKET_ACCEPT}, 2);
}

/* A peer may dictate the size, and the data is briefly both in a buffer and in a Lua string. */
static size_t max_read_size(lua_State *L) {
    return script_isolate(L)->memory_limit / 4;
}

static size_t expect_size(lua_State *L, int index, const char *function, const char *argument) {
    lua_Integer size = expect_integer(L, index, function, argument);
    if (size < 0)
        error_raise(L, ISO_E_INVALID, "%s: %s must be 0 or more, not %lld", function, argument, size);
    if ((uint64_t)size > max_read_size(L))
        error_raise(L, ISO_E_TOO_LARGE,
                    "%s: %lld bytes is more than a quarter of the isolate's memory limit; read it in parts",
                    function, size);
    return (size_t)size;
}

static int peer_read(lua_State *L) {
    expect_self(L, SOCKET_STREAM, "peer:read");
    struct socket_operation operation = {.verb = SOCKET_READ};
    if (!lua_isnoneornil(L, 2) && !(operation.size = expect_size(L, 2, "peer:read", "argument 1 (size)"))) {
        lua_pushliteral(L, "");
        return 1;
    }
    return perform(L, "peer:read", operation, 3);
}

static int peer_read_line(lua_State *L) {
    expect_self(L, SOCKET_STREAM, "peer:read_line");
    struct socket_operation operation = {.verb = SOCKET_READ_LINE};
    if (lua_isnoneornil(L, 3))
        operation.size = max_read_size(L) < MAX_LINE_LENGTH ? max_read_size(L) : MAX_LINE_LENGTH;
    else
        operation.size = expect_size(L, 3, "peer:read_line", "argument 2 (longest)");
    return perform(L, "peer:read_line", operation, 2);
}

static int next_line(lua_State *L) {
    lua_settop(L, 0);
    for (int argument = 1; argument <= 3; argument++)
        lua_pushvalue(L, lua_upvalueindex(argument));
    return peer_read_line(L);
}

static int peer_lines(lua_State *L) {
    expect_self(L, SOCKET_STREAM, "peer:lines");
    lua_settop(L, 3);
    lua_pushcclosure(L, next_line, 3);
    return 1;
}

static struct socket_operation expect_output(lua_State *L, const char *function, enum socket_verb verb) {
    struct bytes_view data = bytes_expect_text(L, 2, function, "argument 1 (data)");
    return (struct socket_operation){.verb = verb, .data = data.data, .size = data.size};
}

static int peer_write(lua_State *L) {
    expect_self(L, SOCKET_STREAM, "peer:write");
    return perform(L, "peer:write", expect_output(L, "peer:write", SOCKET_WRITE), 3);
}

static int peer_shutdown(lua_State *L) {
    struct fault fault;
    if (driver_of(L)->shut_down(expect_self(L, SOCKET_STREAM, "peer:shutdown")->handle, &fault))
        raise_fault(L, "peer:shutdown", &fault);
    return 0;
}

static int udp_receive(lua_State *L) {
    expect_self(L, SOCKET_DATAGRAM, "udp:receive");
    return perform(L, "udp:receive", (struct socket_operation){.verb = SOCKET_RECEIVE}, 2);
}

static int udp_send(lua_State *L) {
    expect_self(L, SOCKET_DATAGRAM, "udp:send");
    struct socket_operation operation = expect_output(L, "udp:send", SOCKET_SEND);
    lua_settop(L, 4);
    if (!lua_isnil(L, 3)) {
        operation.to = lua_newuserdatauv(L, sizeof *operation.to, 0);
        expect_endpoint(L, 3, "udp:send", "argument 2 (address)", operation.to);
    }
    return perform(L, "udp:send", operation, 4);
}

static int close_socket(lua_State *L) {
    const struct socket_value *value = socket_value_of(object_at(L, 1));
    if (!value)
        error_expected(L, 1, "close", "self (call it with a colon)", "a socket");
    if (value->handle)
        driver_of(L)->close(value->handle);
    socket_value_charge(L);
    return 0;
}

static int collect(lua_State *L) {
    struct socket_value *value = lua_touserdata(L, 1);
    if (!value->handle)
        return 0;
    if (value->closes_when_collected)
        driver_of(L)->close(value->handle);
    attachment_release(&value->handle->attachment);
    value->handle = NULL;
    return 0;
}

static int to_string(lua_State *L) {
    const struct socket_value *value = lua_touserdata(L, 1);
    struct socket_info facts = socket_value_describe(value);
    lua_pushfstring(L, "%s: %s%s", class_name(value->interned.object.class),
                    *facts.remote.text ? facts.remote.text : facts.address.text,
                    facts.is_open ? "" : " (closed)");
    return 1;
}

static void push_address(lua_State *L, struct endpoint_text address) {
    lua_pushstring(L, *address.text ? address.text : NULL);
}

static void push_port(lua_State *L, struct endpoint_text address) {
    struct endpoint endpoint;
    struct fault fault;
    if (*address.text && !endpoint_parse(&endpoint, address.text, strlen(address.text), &fault) &&
        endpoint.port)
        lua_pushinteger(L, endpoint.port);
    else
        lua_pushnil(L);
}

static bool push_field(lua_State *L, struct object *object, const char *name) {
    const struct socket_value *value = socket_value_of(object);
    if (strcmp(name, "address") == 0)
        push_address(L, socket_value_describe(value).address);
    else if (strcmp(name, "port") == 0)
        push_port(L, socket_value_describe(value).address);
    else if (strcmp(name, "remote_address") == 0)
        push_address(L, socket_value_describe(value).remote);
    else if (strcmp(name, "closed") == 0)
        lua_pushboolean(L, !socket_value_describe(value).is_open);
    else if (strcmp(name, "partial") == 0)
        lua_pushboolean(L, value->is_partial);
    else
        return false;
    return true;
}

static const luaL_Reg metamethods[] = {
    {"__gc", collect}, {"__close", close_socket}, {"__tostring", to_string}, {0}};
static const luaL_Reg server_methods[] = {{"accept", server_accept}, {"close", close_socket}, {0}};
static const luaL_Reg peer_methods[] = {{"read", peer_read},
                                        {"read_line", peer_read_line},
                                        {"write", peer_write},
                                        {"lines", peer_lines},
                                        {"shutdown", peer_shutdown},
                                        {"close", close_socket},
                                        {0}};
static const luaL_Reg udp_methods[] = {
    {"receive", udp_receive}, {"send", udp_send}, {"close", close_socket}, {0}};

const struct object_class socket_classes[SOCKET_DATAGRAM + 1] = {
    [SOCKET_LISTENER] = {"a listener", metamethods, server_methods, .push_field = push_field},
    [SOCKET_STREAM] = {"a connection", metamethods, peer_methods, .push_field = push_field},
    [SOCKET_DATAGRAM] = {"a UDP socket", metamethods, udp_methods, .push_field = push_field},
};

int net_open(lua_State *L) {
    static const luaL_Reg functions[] = {{"listen", net_listen},
                                         {"connect", net_connect},
                                         {"udp", net_udp},
                                         {"connect_udp", net_connect_udp},
                                         {0}};
    luaL_newlib(L, functions);
    return 1;
}
