/* Reads the settings of the systemd unit isoport.service, for `isoportd --check`.
 *
 * An administrator runs the check as root, outside the unit, where much works that would fail in the service.
 * So if the unit runs the file that is being checked, the check switches to the unit's user and files folder,
 * and tests paths and ports against the unit's settings, including its drop-ins. */
#pragma once

#include "proto/buffer.h"
#include "proto/fault.h"

struct system_unit {
    bool is_in_use;           /* the unit runs this configuration; if not, the other fields are unset */
    bool is_impersonated;     /* this process has the unit's user and groups */
    struct buffer properties; /* as `systemctl show` prints them; may be set even after an error */
};

/* Call this before reading the configuration or starting a thread. If the unit runs `config_path`, it sets
 * the variables that name the unit's folders, and root becomes the unit's user for good. The caller frees
 * `properties`. */
int system_unit_adopt(struct system_unit *unit, const char *config_path, struct fault *fault);

/* The rest return false unless `is_in_use`. Paths must be absolute and normalized. The first tells whether
 * the path is in a folder that systemd creates or mounts for the service, such as its StateDirectory=. */
bool system_unit_provides(const struct system_unit *unit, const char *path);
bool system_unit_mounts_read_only(const struct system_unit *unit, const char *path);
bool system_unit_has_private_tmp_at(const struct system_unit *unit, const char *path);
bool system_unit_allows_low_ports(const struct system_unit *unit);
