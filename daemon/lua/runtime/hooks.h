/* The functions that a script registers to run when it is stopped or reloaded. */
#pragma once

#include "daemon/lua/vm/script.h"

int hooks_on_stop(lua_State *L);   /* iso.on_stop */
int hooks_on_reload(lua_State *L); /* iso.on_reload */

/* The operations `stop` and `snapshot` of struct runtime. Each runs its hook as an event. */
enum step hooks_run_stop(struct isolate *isolate);
enum step hooks_run_reload(struct isolate *isolate);
