/* For `isoportd --check`: whether the daemon can use the folders and addresses that the configuration gives.
 * A start or a reload does not ask, since a folder may still appear before an isolate uses it. */
#pragma once

#include "daemon/service/config/config.h"
#include "daemon/service/settings/system_unit.h"

/* Fails for the first thing that cannot work, and logs a warning for each that may not. */
int config_check_resources(const struct config *config, const struct system_unit *unit, struct fault *fault);
