/* A client: an actor that stands for another process. Core owns its coming and going, and knows nothing of
 * how its messages travel. */
#pragma once

#include "daemon/actor/broker.h"

struct client {
    struct actor actor;
    _Atomic(const char *) transport; /* for listings */
    struct permit *permit;           /* the access check's own; set before it is listed */
};

/* All for its runner. */

/* After actor_init, and before it holds anything: holds it to `user_memory`. */
int client_open_quota(struct client *client, struct fault *fault);

/* Lists it, unless the daemon is at the limit `clients`, or it has a share and that has its part of them. */
int client_add(struct client *client, struct fault *fault);

/* `name` is any bytes. */
void client_set_name(struct client *client, const char *name, size_t size);

/* As port_close, and ends the isolates whose console the port is. */
void client_close_port(struct port *port);

/* Closes its ports and ends the isolates that are tied to it. actor_destroy comes next. */
void client_close(struct client *client);
