/* The caller's side of a stream in Lua: the object that iso.stream returns. Parts stay in the daemon's struct
 * stream, undecoded and within its window, until the script asks for them. */
#pragma once

#include "daemon/lua/event/event.h"

struct stream_reader;

/* Pushes a reader without a call. It is made first, since nothing may raise once the call has begun. */
struct stream_reader *stream_reader_push(lua_State *L);

/* The reader takes over a call that takes parts. */
void stream_reader_start(lua_State *L, struct stream_reader *reader, struct request *call);

/* Returns the four values of a generic `for`, for the reader on top of the stack. */
int stream_reader_return_loop(lua_State *L, CONTINUATION_ARGS);

/* For the reader on top of the stack: waits until it is known whether the call is a stream. Then it returns
 * as stream_reader_return_loop does, or else returns the reply. It can yield, so `return` it. */
int stream_reader_return_loop_or_reply(lua_State *L, CONTINUATION_ARGS);

/* Performs a step: takes the MAIL_PARTS or the result of a reader's call. */
enum step stream_reader_deliver(struct script_state *script, struct request *call);
