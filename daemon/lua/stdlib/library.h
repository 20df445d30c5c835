/* What a script may touch: its globals and the standard libraries, each made on first use. */
#pragma once

#include <lauxlib.h>

/* Once for a new state, under protection. */
void library_open(lua_State *L);

/* The engine defines these two, each ending in {NULL, NULL}.
 * Global functions, which add to the base library or take the place of its own: print, pcall, xpcall. */
extern const luaL_Reg api_globals[];
/* Openers that return a module, and do not yield: "isoport", and "coroutine", which is also a global. */
extern const luaL_Reg api_modules[];

/* Lua's own function, such as ("_G", "pcall") or ("coroutine", "status"), to call or push in any state.
 * NULL if there is none. After library_open. */
lua_CFunction stock_function(const char *library, const char *name);

/* Openers like api_modules': string, table, math, utf8 and os. */
extern const luaL_Reg library_modules[];

/* The row for `name`, or NULL. */
const luaL_Reg *library_find(const luaL_Reg *rows, const char *name);
