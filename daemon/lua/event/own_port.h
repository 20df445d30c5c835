/* The ports that a script owns: opening and closing them, and handing their messages to its code. */
#pragma once

#include "daemon/lua/vm/script.h"
#include "daemon/lua/vm/traceback.h"

int own_port_open(lua_State *L);    /* iso.port */
int own_port_listen(lua_State *L);  /* port:listen */
int own_port_receive(lua_State *L); /* port:receive */
int own_port_close(lua_State *L);   /* port:close */
int own_port_missed(lua_State *L);
int own_port_sender(lua_State *L); /* iso.sender */

/* The script's own open port at `index`. Raises `invalid`, `denied` or `closed`. */
struct port *own_port_expect(lua_State *L, int index, const char *function, const char *argument);

/* Where the script opened one of its ports. */
struct call_site own_port_site(const struct port *port);

/* A step: gives the message to the event that waits for it, or to a new one. */
enum step own_port_deliver(struct script_state *script, struct message *message);

/* Whether messages wait at a port that the script reads with `receive`. */
bool own_port_has_backlog(struct script_state *script);
