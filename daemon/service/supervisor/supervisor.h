/* The supervisor starts the configured isolates and programs, and restarts them. Its state is in entry.h. Any
 * thread may call these functions, without the registry. */
#pragma once

#include "daemon/service/config/config.h"
#include "daemon/service/service.h"

/* Returns NULL if out of memory. */
struct supervisor *supervisor_new(const struct service *service);

enum entry_change { ENTRY_ADDED, ENTRY_REMOVED, ENTRY_CHANGED };

/* The rest of a change of the configuration. Both functions are called with the registry held. */
struct apply_hooks {
    /* The last step that may fail, before anything is started or stopped. An error must change nothing. */
    int (*commit)(struct apply_hooks *hooks, struct fault *fault);
    /* Optional. It is called after `commit`, for each entry that differs. */
    void (*on_change)(struct apply_hooks *hooks, enum entry_change change, const char *name);
};

/* Starts and stops entries to match `config`. On return their names are reserved. An error changes nothing.
 * Only one thread at a time may call it. */
int supervisor_apply(struct supervisor *supervisor, struct config *config, struct apply_hooks *hooks,
                     struct fault *fault);

/* Whether an equal entry is in effect already, so that applying `spec` would start nothing. */
bool supervisor_has(struct supervisor *supervisor, const struct config_entry *spec);

/* Lets entries start. Call it once the daemon holds its socket, and so knows that it is the only daemon. */
void supervisor_begin(struct supervisor *supervisor);

/* Unlike the rest, this needs the registry. Whether messages wait for a provided name to get a holder. It
 * leaves out external programs, since it serves the daemon's stop, in which they cannot connect. */
bool supervisor_has_waiting_messages(struct supervisor *supervisor);

/* Stops the entries because the daemon is stopping. None starts afterwards. */
void supervisor_halt(struct supervisor *supervisor);

/* These serve the daemon's stop. Call the second only after supervisor_halt. */
bool supervisor_has_stopping_programs(struct supervisor *supervisor);
void supervisor_kill_programs(struct supervisor *supervisor);

/* Call this before broker_free. */
void supervisor_free(struct supervisor *supervisor);
