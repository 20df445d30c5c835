/* The settings of the system unit isoport.service, for `isoportd --check`.
 *
 * An administrator runs the check as root, outside the unit, where much would pass that the service cannot
 * do. So when the file to check is the one that the unit runs, the check takes on the unit's user and state
 * folder, and judges paths and ports by the unit's settings, drop-ins included. */
#pragma once

#include "proto/buffer.h"
#include "proto/fault.h"

#include <stdbool.h>

struct system_unit {
    bool is_checked;          /* the configuration is the unit's; if not, the rest is unset */
    bool is_impersonated;     /* this process has the unit's user and groups */
    struct buffer properties; /* as `systemctl show` prints them */
};

/* Before the configuration is read, and before any thread starts. If the unit runs `config_path`, this sets
 * the unit's state folder and, for root, changes to the unit's user for good. Deinitialise `unit` either way.
 */
int system_unit_adopt(struct system_unit *unit, const char *config_path, struct fault *fault);
void system_unit_deinit(struct system_unit *unit);

/* Each of these is false unless `is_checked`. Paths are absolute and normalized. */

/* Whether the path is in a folder that systemd makes or mounts for the service, such as its StateDirectory=.
 */
bool system_unit_provides(const struct system_unit *unit, const char *path);
bool system_unit_mounts_read_only(const struct system_unit *unit, const char *path);
bool system_unit_has_private_tmp_at(const struct system_unit *unit, const char *path);
bool system_unit_allows_low_ports(const struct system_unit *unit);
