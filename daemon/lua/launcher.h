/* The Lua runtime, as the rest of the daemon sees it. */
#pragma once

#include "daemon/service/launcher.h"

extern const struct launcher script_launcher;
