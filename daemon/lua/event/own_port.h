/* The ports that a script owns: opening and closing them, and delivering their messages to its code. */
#pragma once

#include "daemon/lua/vm/traceback.h"

int own_port_open(lua_State *L);    /* iso.port */
int own_port_listen(lua_State *L);  /* port:listen */
int own_port_receive(lua_State *L); /* port:receive */
int own_port_close(lua_State *L);   /* port:close */

/* Opens a port, and pushes it. At the absolute index `handler` is nil, a function, or for a service a table
 * of functions by method. `options` is the absolute index of nil or a table, whose keys have been checked. */
struct port *own_port_push_new(lua_State *L, const char *function, int handler, int options);

/* These tell of the running event's message. */
int own_port_sender(lua_State *L);      /* iso.sender */
int own_port_addressed(lua_State *L);   /* iso.addressed */
int own_port_is_retained(lua_State *L); /* iso.is_retained */
int own_port_missed(lua_State *L);      /* iso.missed */

/* Returns the script's own open port at `index`, or raises `invalid`, `denied` or `closed`. */
struct port *own_port_expect(lua_State *L, int index, const char *function, const char *argument);

/* Returns the line at which the script opened the port. */
struct call_site own_port_site(const struct port *port);

/* Performs a step: resumes an event that waits in `receive`, or else runs the handler in a new event. */
enum step own_port_deliver(struct script_state *script, struct message *message);

/* Whether messages wait at a port that the script reads with `receive`. */
bool own_port_has_backlog(struct script_state *script);
