/* Delivers an error that an event has not caught. `error` and `traceback` are absolute stack indices. These
 * functions may run the error's __tostring, and may leave values on the stack. */
#pragma once

#include "daemon/isolate/handler_error.h"

#include <lua.h>

/* Some error values are known by their identity, which lasts through pcall, coroutines and futures. */
enum failure_kind {
    FAILURE_OTHER,
    FAILURE_DECLARED,  /* iso.fail has raised it, so it is an answer, and is not fatal to a port */
    FAILURE_CANCELLED, /* iso.emit has raised it for a cancelled call, so nobody needs to hear of it */
};

void failure_mark(lua_State *L, enum failure_kind kind); /* for the error on top of the stack */
enum failure_kind failure_kind_of(lua_State *L, int error);

/* Reports the error to the log and the error listeners, unless it is FAILURE_CANCELLED. It does not return if
 * that ends the isolate. */
void failure_report(lua_State *L, int error, int traceback);

/* Fails the call with the code `failed`, and sets `*call` to NULL. */
void failure_reply(lua_State *L, int error, struct request **call);

/* Fails and frees the message of a handler, and sets `*message` to NULL. The caller sets the flags of
 * `failure`, and this fills in the rest. It does not return if the error ends the isolate. */
void failure_fail_message(lua_State *L, int error, int traceback, struct message **message,
                          struct handler_error failure);

/* Passes the error to the iso.run that spawned this isolate, and ends the isolate. */
void failure_end_run(lua_State *L, int error, bool is_bug);

/* For the side that made a request. The first pushes the error that the request has ended with, and the
 * second raises that if there is one. */
void failure_push_error(lua_State *L, struct request *request, const char *function);
void failure_raise_if_any(lua_State *L, struct request *request, const char *function);

/* Pushes and returns the text of the error, as a caller would see it. */
const char *failure_push_text(lua_State *L, int error, size_t *size);
