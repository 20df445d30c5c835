/* Callbacks for the cancellation of the event's call. */
#pragma once

#include "daemon/lua/event/event.h"

int on_cancel_add(lua_State *L); /* iso.on_cancel, for a function that is bound to its zone */

/* Takes the result of a REQUEST_CANCEL_WAIT, and runs its callback unless the call was answered. */
enum step on_cancel_deliver(struct script_state *script, struct request *wait);
