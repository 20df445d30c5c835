/* The function with which a script answers a call that it took with `receive`. If the script drops the
 * function unused, the call fails when it is collected. */
#pragma once

#include "daemon/lua/vm/script.h"

/* Pushes it, and takes the call out of the message. */
void reply_push(lua_State *L, struct message *message);
