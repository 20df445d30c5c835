/* `require`, for built-in modules and for Lua files under the script's folder or script_path. */
#pragma once

#include <lua.h>
#include <stdbool.h>

/* The global `require`. It runs each module once in a Lua state. A module's body may yield. */
int modules_require(lua_State *L);

/* Pushes a built-in module, such as "isoport" or "string", and opens it on first use, which can raise. For
 * any other name it pushes nothing and returns false. */
bool modules_push_builtin(lua_State *L, const char *name);
bool modules_is_builtin(const char *name);

/* Pushes the table of the modules that this state has loaded, by name. Scripts cannot reach it. */
void modules_push_loaded(lua_State *L);
