/* Decides when a Lua isolate starts no new handler. Each suspended handler keeps its message's values in the
 * heap, so a burst could otherwise fill the heap long before it filled the mailbox. A saturated isolate
 * leaves its messages in the mailbox, which in turn holds the senders back. Replies, timers and `receive` go
 * on.
 *
 * An isolate is saturated while as many handlers are suspended as the limit `events`, or while any is
 * suspended and the heap, without its garbage, is near its limit. The handlers of streams do not count
 * against `events`, since they may last for ever, and often wait for what a later handler does. */
#pragma once

#include "daemon/lua/vm/script.h"

/* These count the suspended handlers, and measure how much heap one takes. The second is for each
 * suspension of a handler, and the third for the end of a handler that has suspended. */
static inline void saturation_on_handler_start(struct script_state *script) {
    script->gauge.at_handler_start = relaxed_load(&script->isolate->memory);
}

void saturation_on_handler_suspend(struct script_state *script, struct script_event *event);
void saturation_on_handler_end(struct script_state *script, const struct script_event *event);

void saturation_update_slow(struct script_state *script);

/* Call this between events. It sets the actor's `is_saturated`, and may collect garbage. */
static inline void saturation_update(struct script_state *script) {
    if (script->suspended_handlers || script->isolate->actor.is_saturated)
        saturation_update_slow(script);
}

/* The name of the limit that saturates the isolate, or NULL. */
const char *saturation_limit_name(const struct script_state *script);

/* For a running handler whose message does not fit in the heap: whether suspended handlers may be to blame.
 * If so, saturation_wait_for_room suspends the handler until they have freed much, and continues in `then`.
 * If they free nothing for `send_timeout`, it continues too, and saturation_may_find_room is then false. */
bool saturation_may_find_room(lua_State *L);
int saturation_wait_for_room(lua_State *L, lua_KFunction then);
