/* A closure is a Lua function, serialised for another isolate of its group: its bytecode, and a copy of
 * everything that its upvalues reach.
 *
 * A C function without upvalues is sent as its address, so it must work in a Lua state where nothing has been
 * set up for it. Any other built-in function (a C closure, or Lua whose chunk name starts with "=isoport") is
 * sent by name if it is a raw field of a built-in module, and otherwise cannot be sent. */
#pragma once

#include <lua.h>

struct closure;

/* Serialises the function at `index`, and pushes a gc_guard that owns the result until closure_take. Raises
 * `too_large`, or `invalid` with `function` ("iso.spawn") and the upvalue's name. It overwrites the scratch
 * buffer, so call it before codec_encode. */
void closure_pack(lua_State *L, int index, const char *function);

/* Takes the closure from the guard at `index`. The function must still be on the stack, and unchanged. It
 * never raises. The caller owns the result, and may pass it to any thread. */
struct closure *closure_take(lua_State *L, int index);

/* Pushes a function that behaves like the original. It can raise, but runs no script code: modules that the
 * upvalues need are loaded when the function is called. Call it once, and keep `closure` until it returns. */
void closure_push(lua_State *L, const struct closure *closure);

/* Call this before closure_free if the spawn failed, so that the spawner keeps its sockets. Accepts NULL. */
void closure_refuse(struct closure *closure);

void closure_free(struct closure *closure); /* accepts NULL */
