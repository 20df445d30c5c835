/* Finds the *event's call*, which iso.emit and iso.is_cancelled are about. A handler's is the call that it
 * handles. Any other event may have taken one with `receive`, or have *inherited* one: a timer, a microtask
 * or a future's callback inherits the call of the event that registered it. A handler's plain call, which has
 * no method and takes no parts, is not inherited, since retaining it would slow every such handler. */
#pragma once

#include "daemon/lua/event/event.h"

/* Returns NULL if the running event has no call. An inherited call may have been answered. */
struct request *event_call(lua_State *L);

/* The call of the event's message, or the inherited call if it has no message. NULL once that is answered. */
struct request *event_call_of_message(lua_State *L);

/* Whether the event works on a stream, so that no stop or reload should wait for it. */
bool event_serves_stream(lua_State *L);

/* Replaces the function at the absolute `index` with one that inherits the event's call and its handler
 * scope, if the event has either. */
void event_call_bind(lua_State *L, int index);

/* Replaces the function on top of the stack with the one that event_call_bind has wrapped in it, if any. */
void event_call_unwrap(lua_State *L);

/* Whether the caller has cancelled the call, timed out or gone. That stays true after an answer. */
static inline bool call_was_cancelled(const struct request *call) {
    return relaxed_load(&call->state) & REQUEST_CANCELLED;
}

static inline bool call_was_answered(const struct request *call) {
    return request_has_ended(call) && !call_was_cancelled(call);
}
