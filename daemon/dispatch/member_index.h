/* Finds a hub's members by port and by owner, since a hub may have many and so may a port. All of it needs
 * the registry. */
#pragma once

#include "daemon/dispatch/hub.h"

/* `port` is what member->port is about to be. */
void member_index_add(struct member *member, struct port *port);
void member_index_remove(struct member *member);

struct member *member_find(struct hub *hub, struct port *port);

/* The owner's oldest member of the hub, or NULL. */
struct member *member_find_owned(struct hub *hub, const struct actor *owner);
