/* Implements struct runtime for Lua. The isolate layer enters daemon/lua through these operations. */
#pragma once

#include "daemon/isolate/spawn.h"
#include "daemon/lua/vm/script.h"

struct closure;

/* Spawns an isolate that runs `closure`, or the group's script if that is NULL. It always takes over both. */
int runtime_spawn(struct actor *parent, struct script_group *group, struct closure *closure,
                  struct spawn *spawn, struct spawned *out, struct fault *fault);
