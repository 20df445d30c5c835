/* The C side of zones.lua and futures.lua, which are embedded in the daemon and loaded on first use. */
#pragma once

#include <lua.h>

enum embedded_module { EMBEDDED_ZONES, EMBEDDED_FUTURES };

/* Calls the module's function `name` with the whole stack as arguments. It can yield, so `return` it. */
int async_forward(lua_State *L, enum embedded_module module, const char *name);

/* Binds the handler at the absolute `index` to the event's zone, in place. That may run a zone's hook. */
void async_bind(lua_State *L, int index);

/* If the value on top of the stack is a future, awaits it and replaces it with its value. In either case it
 * continues in `then`. It can yield, so `return` it. */
int async_resolve(lua_State *L, lua_KFunction then);

/* Like async_resolve, for what a handler or a hook has returned. A future is left alone if neither its value
 * nor its error has anywhere to go. */
int async_resolve_result(lua_State *L, lua_KFunction then);

/* The functions of the `isoport` module that have these names. */
int async_microtask(lua_State *L);
int async_on_cancel(lua_State *L);
int async_future(lua_State *L);
int async_delayed(lua_State *L);
int async_completer(lua_State *L);
int async_all(lua_State *L);
int async_any(lua_State *L);
int async_run_zoned(lua_State *L);
int async_zone(lua_State *L);
