/* The `grants` option of iso.spawn and iso.spawn_file, which can only narrow. */
#pragma once

#include "daemon/isolate/grants.h"

#include <lua.h>

/* Replaces the table on top of the stack by an object that owns the result. Raises `invalid`, or `denied`
 * for anything that the running isolate lacks. */
struct grants *grants_option_expect(lua_State *L, const char *function);
