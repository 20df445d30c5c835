/* The `grants` option of iso.spawn and iso.spawn_file: a child gets a subset of its parent's grants. */
#pragma once

#include "daemon/isolate/grants.h"

#include <lua.h>

/* Parses the table on top of the stack, and replaces it with a gc_guard that owns the result. Raises
 * `invalid`, or `denied` for a grant that the running isolate lacks. */
struct grants *grants_option_expect(lua_State *L, const char *function);
