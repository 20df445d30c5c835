/* Tracebacks of a script's own frames. Taking one allocates nothing, so it works at the memory limit. */
#pragma once

#include "daemon/lua/vm/script.h"

/* The chunk names of zones.lua and futures.lua start with this, and tracebacks leave their frames out. */
#define RUNTIME_CHUNK "=isoport"

struct traceback {
    size_t size;
    char text[6144];
};

/* Records the frames of `L`, then those of its resumers. The middle of a deep stack is left out. */
void traceback_take(struct traceback *traceback, lua_State *L, const struct resumer *resumer);

/* Pushes the running coroutine's traceback, as a string. */
void traceback_push(lua_State *L);

/* Raises argument 1. If the message handler calls traceback_push, the text starts with argument 2. */
int traceback_raise_again(lua_State *L);

/* A line of a script's file. It stays valid after the function on that line has been collected. */
struct call_site {
    const char *file; /* owned by the group; NULL if it is not known */
    int line;
};

/* Returns the line of the script that called the running C function. */
struct call_site call_site_of(lua_State *L);

/* For `inspect`. The script's frames are those that are neither C nor the runtime's own Lua. */
bool frame_is_script_code(const lua_Debug *frame);
bool find_script_frame(lua_State *L, lua_Debug *frame);
const char *frame_file(const lua_Debug *frame);
