/* The bridge to zones.lua and futures.lua. Each is loaded when a script first needs it. */
#pragma once

#include <lua.h>

enum embedded_module { EMBEDDED_ZONES, EMBEDDED_FUTURES };

/* For a C function to return: calls the module's function `name` with the whole stack as its arguments. */
int async_forward(lua_State *L, enum embedded_module module, const char *name);

/* Ties the handler at the absolute `index` to the zone that the event is in. That may run a zone's hook. */
void async_bind(lua_State *L, int index);

/* For a C function to return: if the value on top is a future, awaits it and puts its value there. Either
 * way it goes on in `then`. */
int async_resolve(lua_State *L, lua_KFunction then);

/* The functions of the `isoport` module that have these names. */
int async_microtask(lua_State *L);
int async_future(lua_State *L);
int async_delayed(lua_State *L);
int async_completer(lua_State *L);
int async_all(lua_State *L);
int async_any(lua_State *L);
int async_run_zoned(lua_State *L);
int async_zone(lua_State *L);
