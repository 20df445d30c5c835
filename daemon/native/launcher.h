/* Offers the native runtime to the `spawn` method. The rest of the daemon includes only this header. */
#pragma once

#include "daemon/service/launcher.h"

extern const struct launcher module_launcher;
