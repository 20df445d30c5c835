/* A function on its way to another isolate of its group: its compiled code, and a copy of all that its
 * upvalues reach.
 *
 * A C function without upvalues travels as its address, so it must work in a state where nothing has been
 * set up for it. Any other function of ours (a C closure, or Lua whose chunk name starts with "=isoport")
 * travels by name, if it is a raw field of a built-in module, and is otherwise refused. */
#pragma once

#include <lua.h>

struct closure;

/* Copies the function at `index`. Raises `invalid`, naming `function` ("iso.spawn") and the upvalue, or
 * `too_large`. It uses the scratch buffer, so call it before codec_encode; and as that can raise, the copy
 * is left in a box, which this pushes, and which frees it unless closure_take has emptied it. */
void closure_pack(lua_State *L, int index, const char *function);

/* Empties the box at `index`, while the function is still on the stack and unchanged, and never raises. The
 * closure is the caller's, on any thread. */
struct closure *closure_take(lua_State *L, int index);

/* Pushes a function that does what the original does. Can raise, and runs no script code: required modules
 * load when the function is called. Call it once, and keep `closure` until that call has ended. */
void closure_push(lua_State *L, const struct closure *closure);

/* Before freeing one that was not spawned after all: its sockets stay with the spawner. Takes NULL. */
void closure_refuse(struct closure *closure);

void closure_free(struct closure *closure); /* or NULL */
