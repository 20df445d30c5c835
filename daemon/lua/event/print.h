/* A script's output. */
#pragma once

#include <lua.h>

int print_values(lua_State *L); /* the global `print`, which goes through the zone's hooks */
int print_line(lua_State *L);   /* what the root zone does with a line */
