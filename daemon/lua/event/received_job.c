#include "daemon/lua/event/received_job.h"

#include "daemon/isolate/answer.h"
#include "daemon/lua/event/failure.h"
#include "daemon/lua/event/reply.h"

/* The Lua registry's keys for two weak tables. The first maps an event to its held jobs, which are a table
 * from a port's id to a struct reply. The second maps the address of such a struct to its reply function, for
 * as long as the script can reach that. */
static const char held_jobs_key, reply_functions_key;

void job_complete_unanswered(lua_State *L, struct request **call) {
    isolate_reply(script_isolate(L), *call, VALUE_NIL);
    *call = NULL;
}

static void push_held_jobs(lua_State *L) {
    object_push_weak_table(L, &held_jobs_key, "k");
    event_push(L, event_of(L));
    lua_rawget(L, -2);
    lua_remove(L, -2);
}

/* Pops a table or nil. */
static void set_held_jobs(lua_State *L) {
    event_of(L)->holds_jobs = !lua_isnil(L, -1);
    object_push_weak_table(L, &held_jobs_key, "k");
    event_push(L, event_of(L));
    lua_rotate(L, -3, -1);
    lua_rawset(L, -3);
    lua_pop(L, 1);
}

void received_job_hold(lua_State *L, uint64_t port_id) {
    int function = lua_gettop(L);
    if (!event_of(L)->holds_jobs) {
        lua_newtable(L);
        set_held_jobs(L);
    }
    push_held_jobs(L);
    lua_getupvalue(L, function, 1);
    const struct reply *reply = lua_touserdata(L, -1);
    lua_rawseti(L, -2, (lua_Integer)port_id);
    object_push_weak_table(L, &reply_functions_key, "v");
    lua_pushvalue(L, function);
    lua_rawsetp(L, -2, reply);
    lua_settop(L, function);
}

static bool has_function(lua_State *L, const struct reply *reply) {
    object_push_weak_table(L, &reply_functions_key, "v");
    bool is_found = lua_rawgetp(L, -1, reply) != LUA_TNIL;
    lua_pop(L, 2);
    return is_found;
}

/* The struct must be on the stack. Only a full collection tells whether its function is garbage. */
static void complete_if_dropped(lua_State *L, struct reply *reply) {
    if (!reply || !reply->call)
        return;
    if (has_function(L, reply))
        lua_gc(L, LUA_GCCOLLECT);
    if (!has_function(L, reply))
        job_complete_unanswered(L, &reply->call);
}

void received_job_release(lua_State *L, uint64_t port_id) {
    if (!event_of(L)->holds_jobs)
        return;
    push_held_jobs(L);
    lua_rawgeti(L, -1, (lua_Integer)port_id);
    complete_if_dropped(L, lua_touserdata(L, -1));
    lua_pushnil(L);
    lua_rawseti(L, -3, (lua_Integer)port_id);
    lua_pop(L, 2);
}

/* `error` is an absolute index, or 0 if there is none. */
static void end_all(lua_State *L, int error) {
    if (!event_of(L)->holds_jobs)
        return;
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    push_held_jobs(L);
    int jobs = lua_gettop(L);
    lua_pushnil(L);
    set_held_jobs(L);
    for (lua_pushnil(L); lua_next(L, jobs); lua_settop(L, jobs + 1)) {
        struct reply *reply = lua_touserdata(L, -1);
        if (!error)
            complete_if_dropped(L, reply);
        else if (reply->call)
            failure_reply(L, error, &reply->call);
    }
    lua_pop(L, 1);
}

void received_jobs_release_all(lua_State *L) {
    end_all(L, 0);
}

void received_jobs_fail_all(lua_State *L, int error) {
    end_all(L, error);
}
