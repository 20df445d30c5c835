/* The Lua runtime, as the rest of the daemon sees it. */
#pragma once

#include "daemon/service/launcher.h"

extern const struct launcher script_launcher;

/* What a broker's queues share. NULL if out of memory. It is for `free` once the broker has been freed. */
struct fs_scheduler *fs_scheduler_new(void);
