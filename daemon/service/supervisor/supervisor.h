/* Starts the configured isolates, and restarts them. Any thread may call these, with no lock held. */
#pragma once

#include "daemon/service/config/config.h"
#include "daemon/service/service.h"

/* NULL if out of memory. */
struct supervisor *supervisor_new(const struct service *service);

enum entry_change { ENTRY_ADDED, ENTRY_REMOVED, ENTRY_CHANGED };

/* Called with the registry held, once nothing can fail any more and before anything has started. */
typedef void entry_change_listener(void *context, enum entry_change change, const char *name);

/* Makes the isolates those of `config`, and tells `listener`, if any, of each entry that differs. When it
 * returns, their names are reserved and callers wait for them. An error changes nothing. One at a time. */
int supervisor_apply(struct supervisor *supervisor, struct config *config, entry_change_listener *listener,
                     void *context, struct fault *fault);

/* Whether just this entry is in force, so that applying it would start nothing. */
bool supervisor_has(struct supervisor *supervisor, const struct config_isolate *spec);

/* For methods, which read and change it under the registry. */
struct roster *supervisor_roster(struct supervisor *supervisor);

/* The daemon has its socket, so it is the only one: isolates start from now on. */
void supervisor_begin(struct supervisor *supervisor);

/* The daemon is stopping: nothing starts from now on. */
void supervisor_halt(struct supervisor *supervisor);

/* Last, before the broker is freed. */
void supervisor_free(struct supervisor *supervisor);
