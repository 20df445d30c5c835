/* Reports where a script is in its code, for `inspect` and the log. That can happen inside a Lua hook or at
 * the memory limit, so it allocates nothing in the Lua state. */
#pragma once

#include "daemon/isolate/introspection.h"

extern const struct introspection script_introspection;
