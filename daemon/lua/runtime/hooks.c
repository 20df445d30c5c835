#include "daemon/lua/runtime/hooks.h"

#include "daemon/isolate/answer.h"
#include "daemon/isolate/reload.h"
#include "daemon/lua/codec/codec.h"
#include "daemon/lua/event/async.h"
#include "daemon/lua/event/event.h"
#include "daemon/lua/event/failure.h"

static const char stop_hook_key, reload_hook_key;

static int set_hook(lua_State *L, const char *function, const void *key) {
    if (!lua_isnil(L, 1)) {
        expect_function(L, 1, function, "argument 1 (fn)");
        async_bind(L, 1);
    }
    lua_settop(L, 1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, key);
    return 0;
}

int hooks_on_stop(lua_State *L) {
    bool has_hook = !lua_isnil(L, 1);
    set_hook(L, "iso.on_stop", &stop_hook_key);
    isolate_set_has_stop_hook(script_isolate(L), has_hook);
    return 0;
}

int hooks_on_reload(lua_State *L) {
    return set_hook(L, "iso.on_reload", &reload_hook_key);
}

static int finish_stop_hook(lua_State *L, CONTINUATION_ARGS) {
    return async_resolve(L, continue_return_nothing);
}

static int run_stop_hook(lua_State *L) {
    if (lua_rawgetp(L, LUA_REGISTRYINDEX, &stop_hook_key) == LUA_TNIL)
        return 0;
    lua_callk(L, 0, 1, 0, finish_stop_hook);
    return finish_stop_hook(L, LUA_OK, 0);
}

static void end_stop_hook(struct script_state *script, struct script_event *event) {
    (void)event;
    script->stop_is_done = true;
}

enum step hooks_run_stop(struct isolate *isolate) {
    struct script_state *script = isolate->context;
    struct script_event *event = event_create(script, run_stop_hook);
    if (!event)
        return STEP_DONE;
    event->awaits_result = true;
    event->on_end = end_stop_hook;
    return event_run(script, event, NULL);
}

/* A hook that is still running after its reload was abandoned must not give a later reload its snapshot. */
static bool is_awaited(lua_State *L) {
    return script_of(L)->snapshot_event == event_of(L);
}

static int give_snapshot(lua_State *L, CONTINUATION_ARGS) {
    script_checkpoint(L);
    if (is_awaited(L))
        reload_give_snapshot(script_isolate(L), codec_encode(L, -1, "the snapshot"));
    return 0;
}

static int await_snapshot(lua_State *L, CONTINUATION_ARGS) {
    return async_resolve(L, give_snapshot);
}

static int call_reload_hook(lua_State *L) {
    if (lua_rawgetp(L, LUA_REGISTRYINDEX, &reload_hook_key) == LUA_TNIL)
        return give_snapshot(L, LUA_OK, 0);
    lua_callk(L, 0, 1, 0, await_snapshot);
    return await_snapshot(L, LUA_OK, 0);
}

/* An error in the reload hook fails only the reload, since the old code has to keep running. */
static int finish_reload_hook(lua_State *L, CONTINUATION_ARGS) {
    if (status == LUA_OK || status == LUA_YIELD)
        return 0;
    script_checkpoint(L);
    isolate_discard_writes(script_isolate(L));
    size_t size;
    const char *text = failure_push_text(L, lua_gettop(L), &size);
    if (is_awaited(L))
        reload_fail_snapshot(script_isolate(L), text, size);
    return 0;
}

static int run_reload_hook(lua_State *L) {
    lua_pushcfunction(L, call_reload_hook);
    return finish_reload_hook(L, lua_pcallk(L, 0, 0, 0, 0, finish_reload_hook), 0);
}

enum step hooks_run_reload(struct isolate *isolate) {
    struct script_state *script = isolate->context;
    struct script_event *event = script->snapshot_event = event_create(script, run_reload_hook);
    if (!event)
        return STEP_DONE;
    event->awaits_result = true;
    return event_run(script, event, NULL);
}
