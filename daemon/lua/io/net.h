/* The module "isoport.net": sockets for scripts. */
#pragma once

#include "daemon/lua/codec/socket_value.h"

int net_open(lua_State *L);

/* Runs the operation on the socket at index 1, suspends the event for as long as that takes, and returns its
 * results. Whatever `operation` points to must be kept alive by the Lua stack. */
int net_perform(lua_State *L, const char *function, struct socket_operation operation, int64_t timeout_ms);
