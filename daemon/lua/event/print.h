/* A script's output. */
#pragma once

#include <lua.h>

int print_values(lua_State *L); /* the global `print`, which goes through the zone's hooks */
int print_line(lua_State *L);   /* the root zone's hook, which writes one line to the console */
