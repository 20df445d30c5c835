/* The Lua runtime, as the rest of the daemon sees it. */
#pragma once

#include "daemon/service/launcher.h"

extern const struct launcher script_launcher;

/* Makes the state that all isolates' file queues share, or returns NULL. Free it after the broker. */
struct fs_scheduler *fs_scheduler_new(void);
