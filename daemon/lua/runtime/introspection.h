/* Where a script is, for `inspect` and the log. It may be asked inside a hook or at the memory limit, so it
 * allocates nothing in the Lua state. */
#pragma once

#include "daemon/isolate/introspection.h"

extern const struct introspection script_introspection;
