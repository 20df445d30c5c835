#include "daemon/lua/event/reply.h"

#include "daemon/delivery/call.h"
#include "daemon/lua/codec/codec.h"
#include "daemon/lua/event/failure.h"

struct reply {
    struct object object;
    struct request *call; /* NULL once answered */
};

static int collect(lua_State *L) {
    static const char text[] = "the callee received the call and dropped its reply function";
    struct reply *reply = lua_touserdata(L, 1);
    /* When the isolate ends, core ends and frees its calls. */
    if (reply->call && !isolate_has_ended(script_isolate(L)))
        call_fail(script_actor(L), reply->call, text, sizeof text - 1, NULL);
    return 0;
}

static const struct object_class reply_class = {
    .noun = "a reply function",
    .metamethods = (const luaL_Reg[]){{"__gc", collect}, {NULL, NULL}},
};

static int answer(lua_State *L) {
    struct reply *reply = lua_touserdata(L, lua_upvalueindex(1));
    if (!reply->call)
        error_raise(L, ISO_E_INVALID, "reply: this call has been answered already");
    if (lua_isnil(L, 1) && !lua_isnoneornil(L, 2)) {
        failure_reply(L, 2, &reply->call);
    } else {
        struct value value = codec_encode(L, 1, "reply: the value");
        call_reply(script_actor(L), reply->call, value);
        reply->call = NULL;
    }
    return 0;
}

void reply_push(lua_State *L, struct message *message) {
    struct reply *reply = object_new(L, &reply_class, sizeof *reply, 0);
    reply->call = call_detach(message);
    lua_pushcclosure(L, answer, 1);
}
