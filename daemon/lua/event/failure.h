/* Where an error goes when its event has not caught it. `error` and `traceback` are absolute stack indices.
 * These may run the error's __tostring, and leave values on the stack. */
#pragma once

#include "daemon/delivery/request.h"

#include <lua.h>

/* To the log and the listeners. Does not return if that ends the isolate. */
void failure_report(lua_State *L, int error, int traceback);

/* To a caller, as `failed`. Clears `*call` when it is answered. */
void failure_reply(lua_State *L, int error, struct request **call);

/* To the iso.run that spawned this isolate, which ends. */
void failure_end_run(lua_State *L, int error);

/* The other side of those two: pushes the error to raise for a request that has ended with one. */
void failure_raise_if_any(lua_State *L, struct request *request, const char *function);

/* Pushes what a caller is told of the error at that index. */
const char *failure_push_text(lua_State *L, int error, size_t *size);
