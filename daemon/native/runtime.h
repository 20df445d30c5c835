/* The runtime of native isolates, which run a module's C code. */
#pragma once

#include "daemon/isolate/spawn.h"
#include "daemon/native/self.h"

/* Consumes a reference to `module`, even on failure. If `entry` is NULL, the new isolate loads the module. */
int native_spawn(struct actor *parent, struct native_module *module, isom_handler *entry, struct spawn *spawn,
                 struct spawned *out, struct fault *fault);
