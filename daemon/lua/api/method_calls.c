/* What a script needs to use a service: calls, posts and streams with a method, proxies, and iso.describe. */
#include "daemon/delivery/describe.h"
#include "daemon/lua/api/functions.h"
#include "daemon/lua/codec/arguments.h"
#include "daemon/lua/event/stream_reader.h"

static struct identifier expect_method(lua_State *L, const char *function) {
    struct identifier method;
    method.text = expect_string(L, 2, function, "argument 2 (method)", &method.size);
    return method;
}

static int finish_call(lua_State *L, CONTINUATION_ARGS) {
    return event_return_result(L, "iso.call_method");
}

int method_calls_call(lua_State *L) {
    static const char function[] = "iso.call_method";
    struct send send = {.to = expect_address(L, 1, function, "argument 1 (to)"), .if_full = IF_FULL_WAIT};
    send.method = expect_method(L, function);
    send.timeout_ms = expect_timeout(L, 4, function, "argument 4 (timeout)", TIMEOUT_DEFAULT);
    event_check_can_suspend(L, function);
    send.value = codec_encode(L, 3, "iso.call_method: the params");
    return event_await(L, messaging_begin_call(L, function, &send), finish_call);
}

int method_calls_post(lua_State *L) {
    static const struct error_wording wording = {"iso.post_method", "iso.post_method: the params",
                                                 "argument 4 (options)"};
    struct address to = expect_address(L, 1, wording.function, "argument 1 (to)");
    struct identifier method = expect_method(L, wording.function);
    lua_settop(L, 4);
    lua_rotate(L, 2, -1); /* the params and the options go where iso.send has them */
    return messaging_post(L, &wording, to, method, true);
}

/* Begins a call that takes parts, with the params at the absolute index. It pushes the call's reader, and
 * continues in `then` once the call is in the callee's mailbox. */
static int begin_stream(lua_State *L, const struct error_wording *wording, struct send *send, int params,
                        lua_KFunction then) {
    event_check_can_suspend(L, wording->function);
    struct stream_reader *reader = stream_reader_push(L);
    send->takes_parts = true;
    send->if_full = IF_FULL_WAIT;
    send->value = codec_encode(L, params, wording->message);
    stream_reader_start(L, reader, messaging_begin_call(L, wording->function, send));
    return script_of(L)->has_blocked_send ? event_await_blocked_send(L, then) : then(L, LUA_OK, 0);
}

int method_calls_stream(lua_State *L) {
    static const struct error_wording wording = {"iso.stream", "iso.stream: the params",
                                                 "argument 4 (timeout)"};
    struct send send = {.to = expect_address(L, 1, wording.function, "argument 1 (to)")};
    lua_settop(L, 4);
    if (!lua_isnil(L, 2))
        send.method = expect_method(L, wording.function);
    send.timeout_ms = expect_timeout(L, 4, wording.function, wording.last_argument, TIMEOUT_FOREVER);
    return begin_stream(L, &wording, &send, 3, stream_reader_return_loop);
}

/* A proxy needs no copy of the interface, which a reload could change. Each of its calls takes parts, and the
 * daemon says whether it is a stream. */

/* Its user value is the address. */
struct proxy {
    struct object object;
    int64_t timeout_ms;
};

enum { PROXY_UPVALUE = 1, METHOD_UPVALUE, UPVALUE_COUNT = METHOD_UPVALUE };

static int call_through_proxy(lua_State *L) {
    static const struct error_wording wording = {"iso.proxy", "iso.proxy: the params", NULL};
    if (lua_rawequal(L, 1, lua_upvalueindex(PROXY_UPVALUE))) /* it was called with a colon */
        lua_remove(L, 1);
    if (lua_gettop(L) > 1)
        error_raise(L, ISO_E_INVALID, "iso.proxy: a method takes one argument, the table of its params");
    lua_settop(L, 1);
    const struct proxy *proxy = lua_touserdata(L, lua_upvalueindex(PROXY_UPVALUE));
    lua_getiuservalue(L, lua_upvalueindex(PROXY_UPVALUE), 1);
    struct send send = {.to = expect_address(L, 2, wording.function, "argument 1 (to)"),
                        .timeout_ms = proxy->timeout_ms};
    send.method.text = lua_tolstring(L, lua_upvalueindex(METHOD_UPVALUE), &send.method.size);
    return begin_stream(L, &wording, &send, 1, stream_reader_return_loop_or_reply);
}

static int index_proxy(lua_State *L) {
    if (lua_type(L, 2) != LUA_TSTRING)
        return 0;
    lua_pushcclosure(L, call_through_proxy, UPVALUE_COUNT);
    return 1;
}

static const struct object_class proxy_class = {
    .noun = "a proxy",
    .metamethods = (const luaL_Reg[]){{"__index", index_proxy}, {NULL, NULL}},
};

int method_calls_proxy(lua_State *L) {
    expect_address(L, 1, "iso.proxy", "argument 1 (to)");
    int64_t timeout_ms = expect_timeout(L, 2, "iso.proxy", "argument 2 (timeout)", TIMEOUT_DEFAULT);
    struct proxy *proxy = object_new(L, &proxy_class, sizeof *proxy, 1);
    proxy->timeout_ms = timeout_ms;
    lua_pushvalue(L, 1);
    lua_setiuservalue(L, -2, 1);
    return 1;
}

static int finish_describe(lua_State *L, CONTINUATION_ARGS) {
    return event_return_result(L, "iso.describe");
}

int method_calls_describe(lua_State *L) {
    struct address to = expect_address(L, 1, "iso.describe", "argument 1 (to)");
    int64_t timeout_ms = expect_timeout(L, 2, "iso.describe", "argument 2 (timeout)", TIMEOUT_DEFAULT);
    event_check_can_suspend(L, "iso.describe");
    struct request *request;
    struct fault fault;
    if (describe_begin(script_actor(L), &to, timeout_ms, &request, &fault))
        raise_fault(L, "iso.describe", &fault);
    return event_await(L, request, finish_describe);
}
