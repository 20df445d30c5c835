/* Lua as one of core's runtimes: an isolate's first and last events, and where its mail goes. */
#pragma once

#include "daemon/lua/vm/script.h"

struct closure;

/* Starts an isolate that runs `closure`, or the group's script if that is NULL. Takes both, even on an error.
 */
int runtime_spawn(struct actor *parent, struct script_group *group, struct closure *closure,
                  struct spawn *spawn, struct spawned *out, struct fault *fault);
