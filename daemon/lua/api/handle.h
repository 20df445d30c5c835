/* An isolate's handle: a plain table of its id, control port and capabilities, with control methods. */
#pragma once

#include "daemon/lua/vm/script.h"

/* Pushes a handle, without the fields that are 0. */
void handle_push(lua_State *L, const struct isolate_handle *handle);

int handle_current(lua_State *L);    /* iso.current */
int handle_isolate(lua_State *L);    /* iso.isolate */
int handle_capability(lua_State *L); /* iso.capability */
