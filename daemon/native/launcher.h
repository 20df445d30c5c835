/* The native runtime, as the rest of the daemon sees it. */
#pragma once

#include "daemon/service/launcher.h"

extern const struct launcher module_launcher;
