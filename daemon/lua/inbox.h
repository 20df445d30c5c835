/* The ports that a script owns: opening and closing them, and handing their messages to its code. */
#pragma once

#include "daemon/lua/insight.h"
#include "daemon/lua/script.h"

int inbox_open(lua_State *L);    /* iso.port */
int inbox_listen(lua_State *L);  /* port:listen */
int inbox_receive(lua_State *L); /* port:receive */
int inbox_close(lua_State *L);   /* port:close */
int inbox_missed(lua_State *L);
int inbox_sender(lua_State *L); /* iso.sender */

/* The script's own open port at `index`. Raises `invalid`, `denied` or `closed`. */
struct port *inbox_expect_port(lua_State *L, int index, const char *function, const char *argument);

/* Where the script opened one of its ports. */
struct site inbox_site(const struct port *port);

/* A step: gives the message to the event that waits for it, or to a new one. */
enum step inbox_deliver(struct script *script, struct message *message);

/* Whether messages wait at a port that the script reads with `receive`. */
bool inbox_has_backlog(struct script *script);
