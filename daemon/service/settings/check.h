/* Checks the files, folders and addresses that a configuration names. */
#pragma once

#include "daemon/host/sandbox.h"
#include "daemon/service/settings/system_unit.h"
#include "daemon/service/supervisor/supervisor.h"

#define STATE_IN_PRIVATE_TMP \
    "state: " PRIVATE_TMP_REASON ", so the jobs in %.200s would be lost at each stop; choose another folder"

/* Checks that each entry's file would load or run, and that its grants and message are usable. It skips the
 * entries that `supervisor`, if any, has already, and stops compiling when clock_of_thread reaches
 * `deadline`. */
int config_check_entries(const struct config *config, uint64_t message_size,
                         const struct launcher *const *launchers, struct supervisor *supervisor,
                         uint64_t deadline, struct fault *fault);

int config_check_cluster_files(const struct config_cluster *cluster, struct fault *fault);

/* Fails for the first folder or address that cannot work, and warns of each that may not. Only `--check`
 * calls this, since in a running daemon a folder may still appear before an isolate uses it. */
int config_check_resources(const struct config *config, const char *state_folder,
                           const struct system_unit *unit, struct fault *fault);
