#include "daemon/lua/event/event_call.h"

#include "daemon/delivery/stream.h"
#include "daemon/lua/event/handler_scope.h"
#include "daemon/lua/event/reply.h"

/* The Lua registry's key for a weak table. It maps an event that `inherits_call` to a gc_guard, which retains
 * the call. */
static const char inherited_calls_key;

static void push_inherited_guard(lua_State *L) {
    object_push_weak_table(L, &inherited_calls_key, "k");
    event_push(L, event_of(L));
    lua_rawget(L, -2);
    lua_remove(L, -2);
}

static struct request *inherited_call(lua_State *L) {
    if (!event_of(L)->inherits_call)
        return NULL;
    push_inherited_guard(L);
    const struct gc_guard *guard = lua_touserdata(L, -1);
    lua_pop(L, 1);
    return guard->resource;
}

struct request *event_call(lua_State *L) {
    const struct script_event *event = event_of(L);
    if (event->message && event->message->call)
        return event->message->call;
    struct request *received = event->reply ? event->reply->call : NULL;
    return !event->inherits_call || (received && call_takes_parts(received)) ? received : inherited_call(L);
}

struct request *event_call_of_message(lua_State *L) {
    const struct script_event *event = event_of(L);
    if (event->has_received)
        return event->reply ? event->reply->call : NULL;
    struct request *call = event_call(L);
    return call && !call_was_answered(call) ? call : NULL;
}

bool event_serves_stream(lua_State *L) {
    const struct request *call = event_call(L);
    return call && call_is_stream(call) && !call_was_answered(call);
}

/* The scope and the guard may each be nil. */
enum { FUNCTION_UPVALUE = 1, SCOPE_UPVALUE, GUARD_UPVALUE, UPVALUE_COUNT = GUARD_UPVALUE };

static int run_with_call(lua_State *L) {
    lua_pushvalue(L, lua_upvalueindex(SCOPE_UPVALUE));
    handler_scope_inherit(L);
    if (!lua_isnil(L, lua_upvalueindex(GUARD_UPVALUE))) {
        object_push_weak_table(L, &inherited_calls_key, "k");
        event_push(L, event_of(L));
        lua_pushvalue(L, lua_upvalueindex(GUARD_UPVALUE));
        lua_rawset(L, -3);
        lua_pop(L, 1);
        event_of(L)->inherits_call = true;
    }
    lua_pushvalue(L, lua_upvalueindex(FUNCTION_UPVALUE));
    lua_insert(L, 1);
    lua_callk(L, lua_gettop(L) - 1, LUA_MULTRET, 0, continue_return_all);
    return lua_gettop(L);
}

static void release_call(lua_State *L, void *call) {
    (void)L;
    request_release(call);
}

static struct request *call_to_inherit(lua_State *L) {
    struct request *call = event_call(L);
    if (!call || call_was_answered(call))
        return NULL;
    const struct message *message = event_of(L)->message;
    return message && message->call && !call->method_size && !call_takes_parts(call) ? NULL : call;
}

/* Pushes a guard that retains the call to inherit, and returns true. If there is none, it pushes nil. */
static bool push_call_guard(lua_State *L) {
    if (call_to_inherit(L)) {
        struct gc_guard *guard = gc_guard_push(L, release_call);
        /* That allocation may have collected a reply function, which answers its call. */
        struct request *call = call_to_inherit(L);
        if (call) {
            guard->resource = request_retain(call);
            return true;
        }
        lua_pop(L, 1);
    }
    lua_pushnil(L);
    return false;
}

void event_call_bind(lua_State *L, int index) {
    lua_pushvalue(L, index);
    bool has_scope = handler_scope_push(L) != NULL;
    if (!push_call_guard(L) && !has_scope) {
        lua_pop(L, UPVALUE_COUNT);
        return;
    }
    lua_pushcclosure(L, run_with_call, UPVALUE_COUNT);
    lua_replace(L, index);
}

void event_call_unwrap(lua_State *L) {
    if (lua_tocfunction(L, -1) != run_with_call)
        return;
    lua_getupvalue(L, -1, FUNCTION_UPVALUE);
    lua_remove(L, -2);
}
