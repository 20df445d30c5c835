/* The callee's side of a stream in Lua. */
#pragma once

#include <lua.h>

int emit_part(lua_State *L);         /* iso.emit */
int emit_is_cancelled(lua_State *L); /* iso.is_cancelled */
