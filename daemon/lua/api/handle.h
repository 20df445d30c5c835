/* Handles: plain tables of what it takes to control an isolate, with methods. */
#pragma once

#include "daemon/lua/vm/script.h"

/* Leaves out the fields that are 0. */
void handle_push(lua_State *L, const struct isolate_handle *handle);

int handle_current(lua_State *L);    /* iso.current */
int handle_isolate(lua_State *L);    /* iso.isolate */
int handle_capability(lua_State *L); /* iso.capability */
