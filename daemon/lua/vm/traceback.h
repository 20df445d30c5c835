/* A script's own frames, as text. Taking them allocates nothing, so it works at the memory limit. */
#pragma once

#include "daemon/lua/vm/script.h"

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

/* A line of a script's file, which outlives the function that it was in. */
struct call_site {
    const char *file; /* the group's; NULL if it is not known */
    int line;
};

/* Where the script called the running C function from. */
struct call_site call_site_of(lua_State *L);

bool frame_is_script_code(const lua_Debug *frame);
bool find_script_frame(lua_State *L, lua_Debug *frame);
const char *frame_file(const lua_Debug *frame);
