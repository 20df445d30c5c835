/* The module "isoport.fs". */
#pragma once

#include <lua.h>

int fs_open(lua_State *L);
