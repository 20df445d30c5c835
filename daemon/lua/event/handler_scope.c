#include "daemon/lua/event/handler_scope.h"

#include "daemon/delivery/request.h"
#include "daemon/lua/event/reply.h"

struct handler_scope {
    bool is_open;
    struct list streams;
};

struct handler_scope *handler_scope_push(lua_State *L) {
    struct script_event *event = event_of(L);
    if (event->scope && event->scope->is_open) {
        event_push_scope(L);
        return event->scope;
    }
    if (!event->message && !event->delays_stop && !event->delays_reload) {
        lua_pushnil(L);
        return NULL;
    }
    struct handler_scope *scope = lua_newuserdatauv(L, sizeof *scope, 0);
    scope->is_open = true;
    list_init(&scope->streams);
    lua_pushvalue(L, -1);
    event_set_scope(L);
    event->owns_scope = true;
    return scope;
}

void handler_scope_inherit(lua_State *L) {
    if (event_of(L)->owns_scope) /* a zone's hook has run a callback inside a handler */
        lua_pop(L, 1);
    else
        event_set_scope(L);
}

void handler_scope_add(struct handler_scope *scope, struct scoped_stream *entry) {
    list_move(&scope->streams, &entry->link);
}

void handler_scope_close(struct script_event *event) {
    bool leaves_call_open = event->reply && event->reply->call; /* a reload still waits for its answer */
    for (struct list *link; (link = list_pop(&event->scope->streams));)
        container_of(link, struct scoped_stream, link)->stream->is_read_by_handler &= leaves_call_open;
    event->scope->is_open = false;
    event->scope = NULL;
    event->owns_scope = false;
}
