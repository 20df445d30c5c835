#include "daemon/lua/event/failure.h"

#include "daemon/delivery/call.h"
#include "daemon/lua/codec/codec.h"
#include "daemon/lua/event/bug.h"
#include "daemon/lua/vm/script.h"
#include "proto/writer.h"

/* The Lua registry's key for a weak table from error values to their kinds. */
static const char kinds_key;

void failure_mark(lua_State *L, enum failure_kind kind) {
    object_push_weak_table(L, &kinds_key, "k");
    lua_pushvalue(L, -2);
    lua_pushinteger(L, kind);
    lua_rawset(L, -3);
    lua_pop(L, 1);
}

enum failure_kind failure_kind_of(lua_State *L, int error) {
    int top = lua_gettop(L);
    enum failure_kind kind = FAILURE_OTHER;
    if (lua_rawgetp(L, LUA_REGISTRYINDEX, &kinds_key) != LUA_TNIL) {
        lua_pushvalue(L, error);
        lua_rawget(L, -2);
        kind = (enum failure_kind)lua_tointeger(L, -1);
    }
    lua_settop(L, top);
    return kind;
}

static int convert_to_text(lua_State *L) {
    luaL_tolstring(L, 1, NULL);
    return 1;
}

static const char *push_text(lua_State *L, int error, size_t *size) {
    lua_pushcfunction(L, convert_to_text);
    lua_pushvalue(L, error);
    if (lua_pcall(L, 1, 1, 0) != LUA_OK) {
        script_checkpoint(L);
        lua_pushliteral(L, "an error whose __tostring fails");
    }
    return lua_tolstring(L, -1, size);
}

/* For a table without __tostring, its `message` field says more than its address would. */
const char *failure_push_text(lua_State *L, int error, size_t *size) {
    if (lua_istable(L, error) && luaL_getmetafield(L, error, "__tostring") == LUA_TNIL) {
        lua_pushliteral(L, "message");
        if (lua_rawget(L, error) == LUA_TSTRING)
            return lua_tolstring(L, -1, size);
    }
    return push_text(L, error, size);
}

static int encode_data(lua_State *L) {
    struct value *data = lua_touserdata(L, 1);
    *data = codec_encode(L, 2, "the error");
    return 0;
}

/* Encodes the array [error, whether it is an error value], which push_run_error decodes. */
static int encode_run_error(lua_State *L) {
    struct value *data = lua_touserdata(L, 1);
    lua_pushboolean(L, error_test(L, 2));
    *data = codec_encode_list(L, 2, 2, "the error");
    return 0;
}

static bool try_to_encode(lua_State *L, int error, lua_CFunction encode, struct value *data) {
    lua_pushcfunction(L, encode);
    lua_pushlightuserdata(L, data);
    lua_pushvalue(L, error);
    return lua_pcall(L, 2, 0, 0) == LUA_OK;
}

void failure_report(lua_State *L, int error, int traceback) {
    if (failure_kind_of(L, error) == FAILURE_CANCELLED)
        return;
    struct uncaught_error uncaught = {.traceback = ""};
    if (lua_type(L, traceback) == LUA_TSTRING)
        uncaught.traceback = lua_tolstring(L, traceback, &uncaught.traceback_size);
    uncaught.text = push_text(L, error, &uncaught.text_size);
    script_unwind_if_ended(L);
    isolate_report_error(script_isolate(L), &uncaught);
    script_unwind_if_ended(L);
}

/* If the error is a named failure, this gives the call that name, and pushes the message and the data. */
static bool push_named_failure(lua_State *L, int error, struct request *call) {
    if (!call || !error_test(L, error) || lua_getfield(L, error, "name") != LUA_TSTRING)
        return false;
    struct identifier name;
    name.text = lua_tolstring(L, -1, &name.size);
    if (lua_getfield(L, error, "message") != LUA_TSTRING || call_name_failure(call, name, &(struct fault){0}))
        return false;
    lua_getfield(L, error, "data");
    return true;
}

/* Fills in the text and the data. It runs the error's __tostring, if there is one. `call` is NULL
 * if no caller will get the error. */
static void describe(lua_State *L, int error, struct request *call, struct value *data,
                     struct handler_error *failure) {
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    failure->error.traceback = "";
    if (push_named_failure(L, error, call)) {
        failure->error.text = lua_tolstring(L, -2, &failure->error.text_size);
        if (!lua_isnil(L, -1) && try_to_encode(L, lua_gettop(L), encode_data, data))
            failure->data = data;
        return;
    }
    failure->error.text = failure_push_text(L, error, &failure->error.text_size);
    if (call && try_to_encode(L, error, encode_data, data))
        failure->data = data;
}

void failure_reply(lua_State *L, int error, struct request **call) {
    struct value data;
    struct handler_error failure = {0};
    describe(L, error, *call, &data, &failure);
    if (*call) /* the error's __tostring may have answered the call */
        isolate_fail_call(script_isolate(L), *call, &failure);
    *call = NULL;
}

void failure_fail_message(lua_State *L, int error, int traceback, struct message **message,
                          struct handler_error failure) {
    struct value data;
    describe(L, error, (*message)->call, &data, &failure);
    if (lua_type(L, traceback) == LUA_TSTRING)
        failure.error.traceback = lua_tolstring(L, traceback, &failure.error.traceback_size);
    script_unwind_if_ended(L);
    if (*message) /* a socket operation in the error's __tostring may have released the message */
        isolate_fail_message(script_isolate(L), *message, &failure);
    *message = NULL;
    script_unwind_if_ended(L);
}

void failure_end_run(lua_State *L, int error, bool is_bug) {
    size_t size;
    const char *text = failure_push_text(L, error, &size);
    struct value data;
    if (lua_type(L, error) != LUA_TSTRING) {
        bool has_data = try_to_encode(L, error, encode_run_error, &data);
        isolate_end_with_result(script_isolate(L), text, size, has_data ? &data : NULL);
        return;
    }
    /* A string need not be UTF-8, so it goes as a msgpack bin, or as an ext if it is a bug. */
    scoped_buffer bytes = {0};
    if (is_bug)
        write_ext(&bytes, 0, text, size);
    else
        write_bin(&bytes, text, size);
    data = value_of_buffer(&bytes);
    isolate_end_with_result(script_isolate(L), text, size, bytes.failed ? NULL : &data);
}

static int decode_run_error(lua_State *L, struct value data) {
    struct reader reader = reader_of(data.data, data.size);
    struct token token;
    if (reader_next(&reader, &token) && token.type != TOKEN_ARRAY) {
        lua_pushlstring(L, (const char *)token.bytes, token.size);
        bug_remember(L, -1, token.type == TOKEN_EXT);
        return 1;
    }
    codec_decode_list(L, data);
    bool is_error_value = lua_toboolean(L, -1);
    lua_pop(L, 1);
    if (is_error_value)
        error_adopt(L);
    return 1;
}

void failure_push_error(lua_State *L, struct request *request, const char *function) {
    bool is_from_callee = request->error == ISO_E_FAILED && request->text;
    if (is_from_callee && request->kind == REQUEST_RUN && request->value) {
        codec_decode_or_raise(L, decode_run_error, request_value(request), function, "an error");
        return;
    }
    if (is_from_callee) {
        lua_pushstring(L, request->text);
    } else {
        struct fault fault;
        request_explain(request, &fault);
        lua_pushfstring(L, "%s: %s", function, fault.text);
    }
    error_wrap(L, request->error);
    if (request_error_name(request)) {
        lua_pushstring(L, request_error_name(request));
        lua_setfield(L, -2, "name");
    }
    if (request->value && codec_try_decode(L, request_value(request)))
        lua_setfield(L, -2, "data");
    if (request->kind == REQUEST_CALL) {
        lua_pushboolean(L, request_was_delivered(request));
        lua_setfield(L, -2, "delivered");
    }
}

void failure_raise_if_any(lua_State *L, struct request *request, const char *function) {
    if (!request->error)
        return;
    failure_push_error(L, request, function);
    lua_error(L);
}
