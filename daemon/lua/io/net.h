/* The module "isoport.net". */
#pragma once

#include <lua.h>

int net_open(lua_State *L);
