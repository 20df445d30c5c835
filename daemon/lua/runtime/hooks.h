/* iso.on_reload, and the event that runs its hook. */
#pragma once

#include "daemon/lua/vm/script.h"

int reload_hook_set(lua_State *L);
enum step reload_hook_run(struct isolate *isolate);
