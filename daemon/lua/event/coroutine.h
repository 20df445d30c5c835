/* The `coroutine` library, changed so that a script cannot tell that its events are coroutines too. */
#pragma once

#include <lua.h>

int coroutine_open(lua_State *L);
