/* The settings in effect, which combine the configuration with the command line, and their reloading. */
#pragma once

#include "daemon/service/config/config.h"
#include "daemon/service/service.h"

#include <limits.h>

/* What the command line and the environment set, which overrides the file, and the defaults for both. */
struct flags {
    char config_path[PATH_MAX]; /* absolute, or empty */
    const char *socket;         /* or NULL */
    char state[PATH_MAX];       /* absolute, or empty */
    uint64_t max_workers;       /* or 0 */
    struct limits limits;
    bool has_limit[LIMIT_COUNT];

    char inherited_socket[PATH_MAX]; /* the path of the socket that systemd has passed in, or empty */
    char default_socket[PATH_MAX];
    unsigned default_workers;
};

struct settings {
    const struct flags *flags;
    char socket_path[PATH_MAX];  /* never changes */
    char state_folder[PATH_MAX]; /* never changes; empty if there is none */
    struct lock lock;            /* held through a reload */
    struct config *config;
    struct config *initial; /* retained; it has the values in effect for what a reload cannot change */

    struct lock script_path_lock;
    struct buffer script_path; /* the folders to find scripts in, each followed by a NUL */
};

/* Appends the script path to `folders`. Any thread may call it. */
void settings_append_script_path(struct settings *settings, struct buffer *folders);

/* Reads the configuration, if there is one. `flags` must outlast the settings. */
int settings_init(struct settings *settings, const struct flags *flags, struct fault *fault);
void settings_deinit(struct settings *settings);

/* For `isoportd --check`: finds what would make a configured isolate, the cluster or the socket fail. */
int settings_check(const struct settings *settings, const struct launcher *const *launchers,
                   struct fault *fault);

/* Puts the settings into effect, and installs the configured isolates. Call it once, before listening. */
int settings_start(const struct service *service, struct fault *fault);

/* Reloads the configuration, and logs what changed or why the reload failed. Unless `out` is NULL, it also
 * appends the changes to `out`, as a msgpack map. */
int settings_reload(const struct service *service, struct buffer *out, struct fault *fault);
