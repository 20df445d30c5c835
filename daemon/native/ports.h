/* A module's ports, names and watches. A port's `context` points to a struct callback from isom_alloc. */
#pragma once

#include "daemon/native/self.h"

/* Opens a port whose messages go to `callback`. That begins a block from isom_alloc, which this takes over
 * even on failure. `flags` are those of isom_open_with. */
int ports_open(isom_self *self, struct callback *callback, const char *label, unsigned flags,
               struct port **out);
