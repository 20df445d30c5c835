/* Delivers an error that an event has not caught. `error` and `traceback` are absolute stack indices. These
 * functions may run the error's __tostring, and may leave values on the stack. */
#pragma once

#include "daemon/isolate/handler_error.h"

#include <lua.h>

/* Reports the error to the log and the error listeners. It does not return if that ends the isolate. */
void failure_report(lua_State *L, int error, int traceback);

/* Fails the call with the code `failed`, and sets `*call` to NULL. */
void failure_reply(lua_State *L, int error, struct request **call);

/* Fails and frees the message of a handler, and sets `*message` to NULL. The caller sets the flags of
 * `failure`, and this fills in the rest. It does not return if the error ends the isolate. */
void failure_fail_message(lua_State *L, int error, int traceback, struct message **message,
                          struct handler_error failure);

/* Passes the error to the iso.run that spawned this isolate, and ends the isolate. */
void failure_end_run(lua_State *L, int error, bool is_bug);

/* For the side that made a request: raises the request's error, if it ended with one. */
void failure_raise_if_any(lua_State *L, struct request *request, const char *function);

/* Pushes and returns the text of the error, as a caller would see it. */
const char *failure_push_text(lua_State *L, int error, size_t *size);
