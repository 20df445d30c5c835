/* A client is an actor that represents another process. This file lists and closes clients, and knows nothing
 * of how their messages travel. Only the client's runner calls these functions. */
#pragma once

#include "daemon/actor/broker.h"

/* What ties a client to a configured program (daemon/service/supervisor/programs.h). */
struct client_program {
    /* These are set before the access check. The first two are NULL unless the daemon started the program. */
    const struct config_entry *spec;
    struct config *config; /* retained, for `spec` */
    bool is_supervised;    /* it has a `spec`, or its user is that of an external program */

    /* Under the registry. */
    struct program_run *run; /* NULL once the client has closed */
    struct list link;        /* in that run's `clients` */
    int socket;

    atomic_bool is_stopping; /* the program has been told to stop */
};

struct client {
    struct actor actor;
    _Atomic(const char *) transport; /* its name, for listings */
    struct authorization *auth;      /* see daemon/service/access/access.h; set before client_add */
    _Atomic(const char *) eviction;  /* NULL, or why it must be disconnected to free its memory */
    bool has_lost_message; /* it has disconnected without finishing a message that it may have begun */
    struct client_program program;
};

/* These give the client an account of its own, which for client_open_quota is a quota within its user's. Call
 * one of them after actor_init, before anything is charged. */
int client_open_account(struct client *client, struct fault *fault);
int client_open_quota(struct client *client, struct fault *fault);

/* Adds the client to the broker's table, unless the daemon or its user has too many connections. */
int client_add(struct client *client, struct fault *fault);

/* `name` may be any bytes. The copy is made valid UTF-8, and cut to NAME_LIMIT. */
void client_set_name(struct client *client, const char *name, size_t size);

/* Closes the port as port_close does, and also ends the isolates that use it as their console. */
void client_close_port(struct port *port);

/* Closes the client's actor, and kills the isolates that are linked to it. Call actor_destroy next. */
void client_close(struct client *client);
