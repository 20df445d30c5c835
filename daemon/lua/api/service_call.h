#pragma once

#include <lua.h>

/* iso.service: the daemon's own methods, for a script that has the grant. */
int service_call(lua_State *L);
