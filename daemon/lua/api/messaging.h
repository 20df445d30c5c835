/* What a script can do with anyone's port: send, call, name and watch. Also defines `port_class`. */
#pragma once

#include <lua.h>

/* The functions of the `isoport` module that have these names. */
int messaging_send(lua_State *L);
int messaging_try_send(lua_State *L);
int messaging_call(lua_State *L);
int messaging_register(lua_State *L);
int messaging_unregister(lua_State *L);
int messaging_lookup(lua_State *L);
int messaging_watch(lua_State *L);
int messaging_unwatch(lua_State *L);
