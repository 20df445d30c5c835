/* `require`: built-in modules, and Lua files under the script's folder or script_path. Each state runs a
 * module once. */
#pragma once

#include <lua.h>
#include <stdbool.h>

/* The Lua function. A module's body may yield. */
int modules_require(lua_State *L);

/* Pushes a built-in module ("isoport", "string", ...), opening it if this is its first use. False, with
 * nothing pushed, for any other name. Can raise. */
bool modules_push_builtin(lua_State *L, const char *name);
bool modules_is_builtin(const char *name);

/* Pushes the table of the modules that this state has loaded, by name. Scripts cannot reach it. */
void modules_push_loaded(lua_State *L);
