/* Starting isolates from Lua, and ending this one: the functions of the `isoport` module. */
#pragma once

#include <lua.h>

int spawn_function(lua_State *L); /* iso.spawn */
int spawn_file(lua_State *L);
int spawn_run(lua_State *L);
int spawn_exit(lua_State *L);
