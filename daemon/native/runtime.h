/* A native isolate's life cycle. */
#pragma once

#include "daemon/native/self.h"

/* Takes a reference to `module`, even on an error. With `entry` NULL, the new isolate loads the module. */
int native_spawn(struct actor *parent, struct module *module, isom_handler *entry, struct spawn *spawn,
                 struct spawned *out, struct fault *fault);
