/* The params of a method, as its handler gets them. */
#pragma once

#include "daemon/actor/interface.h"
#include "daemon/actor/message.h"

#include <lua.h>

/* Makes the decoded message on top of the stack a table in which a null param is nil, and an empty container
 * has its declared kind. The message has passed the interface. `interface` is NULL if the
 * port has closed since then, and empty containers then stay as they came. */
void params_normalize(lua_State *L, const struct interface *interface, const struct message *message);
