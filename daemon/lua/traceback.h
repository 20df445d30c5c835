/* A script's own frames, as text. Taking them allocates nothing, so it works at the memory limit. */
#pragma once

#include "daemon/lua/script.h"

/* The runtime's own Lua is compiled under chunk names that start with this. */
#define RUNTIME_CHUNK "=isoport"

struct traceback {
    size_t size;
    char text[6144];
};

/* The frames of `L`, then those of the coroutines that resumed it. The middle of a deep stack is left out. */
void traceback_take(struct traceback *traceback, lua_State *L, const struct resumer *resumer);

/* Pushes the running coroutine's. */
void traceback_push(lua_State *L);

/* (error, traceback): raises the error. A message handler's traceback_push then starts with that traceback.
 */
int traceback_raise_again(lua_State *L);
