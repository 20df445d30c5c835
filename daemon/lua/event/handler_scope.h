/* A stop or a live reload waits for handlers, and a handler may wait for a future that reads a stream. That
 * stream must end, while one that is read in the background must not. A *handler scope* tells them apart.
 *
 * The scope is open while a handler runs, or while a loop around `receive` works on one message. Timers,
 * microtasks and futures inherit it (event_call.h), and a stream that is read in it is marked
 * `is_read_by_handler` until it closes. It is a userdata, made when it is first needed. */
#pragma once

#include "daemon/lua/event/event.h"

/* A reader's entry in the scope in which it last read. */
struct scoped_stream {
    struct list link;
    struct stream *stream;
};

/* Pushes and returns the open scope of the running event. Pushes nil and returns NULL if it has none. */
struct handler_scope *handler_scope_push(lua_State *L);

/* Pops a scope or nil, which the running event inherits. */
void handler_scope_inherit(lua_State *L);

/* The caller keeps the scope from being collected until it has removed the entry's `link`. */
void handler_scope_add(struct handler_scope *scope, struct scoped_stream *entry);

/* For an event that `owns_scope`. It allocates nothing. */
void handler_scope_close(struct script_event *event);
