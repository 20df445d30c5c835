#include "daemon/lua/event/on_cancel.h"

#include "daemon/delivery/cancel_wait.h"
#include "daemon/isolate/memory.h"
#include "daemon/lua/codec/arguments.h"
#include "daemon/lua/event/event_call.h"

/* A callback is in the Lua registry, under the address of its wait. */

int on_cancel_add(lua_State *L) {
    lua_settop(L, 1);
    event_call_bind(L, 1);
    script_charge(L, sizeof(struct request));
    struct request *call = event_call(L), *wait = NULL;
    struct fault fault;
    int error =
        call && !call_was_answered(call) ? cancel_wait_begin(script_actor(L), call, &wait, &fault) : 0;
    if (wait)
        lua_rawsetp(L, LUA_REGISTRYINDEX, wait);
    else
        isolate_memory_refund(script_isolate(L), sizeof(struct request));
    if (error)
        raise_fault(L, "iso.on_cancel", &fault);
    return 0;
}

/* Moves the callback from the Lua registry to the stack. It allocates nothing. */
static void take_callback(lua_State *L, const struct request *wait) {
    isolate_memory_refund(script_isolate(L), sizeof *wait);
    if (lua_rawgetp(L, LUA_REGISTRYINDEX, wait) == LUA_TNIL) /* there was no memory to store it */
        return;
    lua_pushnil(L);
    lua_rawsetp(L, LUA_REGISTRYINDEX, wait);
}

static int run_callback(lua_State *L) {
    take_callback(L, event_result(L));
    if (!lua_isnil(L, -1))
        lua_callk(L, 0, 0, 0, continue_return_nothing);
    return 0;
}

enum step on_cancel_deliver(struct script_state *script, struct request *wait) {
    if (call_was_cancelled(wait->awaited_call))
        return event_run(script, event_create(script, run_callback), &wait->mail);
    take_callback(script->main, wait);
    lua_pop(script->main, 1);
    return event_run(script, NULL, &wait->mail);
}
