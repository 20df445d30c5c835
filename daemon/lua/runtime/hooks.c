#include "daemon/lua/runtime/hooks.h"

#include "daemon/isolate/reload.h"
#include "daemon/lua/codec/arguments.h"
#include "daemon/lua/codec/codec.h"
#include "daemon/lua/event/async.h"
#include "daemon/lua/event/event.h"
#include "daemon/lua/event/failure.h"

static const char hook_key;

int reload_hook_set(lua_State *L) {
    if (!lua_isnil(L, 1)) {
        expect_function(L, 1, "iso.on_reload", "argument 1 (fn)");
        async_bind(L, 1);
    }
    lua_settop(L, 1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &hook_key);
    return 0;
}

/* A hook that outlasted its reload must not answer for the next one. */
static bool is_awaited(lua_State *L) {
    return script_of(L)->snapshot_event == event_of(L);
}

static int give(lua_State *L, int status, lua_KContext context) {
    (void)status, (void)context;
    script_checkpoint(L);
    if (is_awaited(L))
        reload_give_snapshot(script_isolate(L), codec_encode(L, -1, "the snapshot"));
    return 0;
}

static int resolve(lua_State *L, int status, lua_KContext context) {
    (void)status, (void)context;
    return async_resolve(L, give);
}

static int call_hook(lua_State *L) {
    if (lua_rawgetp(L, LUA_REGISTRYINDEX, &hook_key) == LUA_TNIL)
        return give(L, LUA_OK, 0);
    lua_callk(L, 0, 1, 0, resolve);
    return resolve(L, LUA_OK, 0);
}

/* Its error only ends the reload: the old code has to go on. */
static int finish(lua_State *L, int status, lua_KContext context) {
    (void)context;
    if (status == LUA_OK || status == LUA_YIELD)
        return 0;
    script_checkpoint(L);
    size_t size;
    const char *text = failure_push_text(L, lua_gettop(L), &size);
    if (is_awaited(L))
        reload_fail_snapshot(script_isolate(L), text, size);
    return 0;
}

static int work(lua_State *L) {
    lua_pushcfunction(L, call_hook);
    return finish(L, lua_pcallk(L, 0, 0, 0, 0, finish), 0);
}

enum step reload_hook_run(struct isolate *isolate) {
    struct script_state *script = isolate->context;
    struct script_event *event = script->snapshot_event = event_create(script, work);
    if (!event)
        return STEP_DONE;
    event->awaits_result = true;
    return event_run(script, event, NULL);
}
