/* Ties connections to configured programs. A connection belongs to a program if its process is in the session
 * of one that the supervisor has started. That session holds the program's process group. */
#pragma once

#include "daemon/host/process.h"
#include "daemon/service/client.h"
#include "daemon/service/supervisor/entry.h"

/* One run of an instance that has a command. It ends once its process has ended and its connections have
 * closed, so the next run finds its names free, and the calls that it had not started back in them. */
struct program_run {
    struct process process;
    struct timer slow_start; /* logs the name that the program has not registered */

    /* Under the registry. */
    struct list link; /* in the supervisor's `runs` */
    struct instance *instance;
    struct config *config; /* retained, for the process's command */
    struct list clients;
    bool has_process_ended;
    struct run_outcome outcome;
    struct fault failure; /* holds the text of the outcome's `failure` */
};

/* For a new client's runner, before the access check: fills in client->program. */
void program_attach(struct supervisor *supervisor, struct client *client, int socket);

/* Call this after client_close, and before the socket is closed. */
void program_detach(struct client *client);

/* The rest need the registry. */

/* The run that an actor is a connection of, or NULL. */
static inline struct program_run *program_of(const struct actor *actor) {
    return actor->ops->is_process ? container_of(actor, struct client, actor)->program.run : NULL;
}

/* What listings show for an instance of a program. The pid is 0 if it has no process, or none is known. */
const char *program_state_name(const struct instance *instance);
uint32_t program_pid(const struct instance *instance);
