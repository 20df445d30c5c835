/* Names the isolate and the module in the log when a module crashes the daemon. The daemon still dies of the
 * same signal, with a core if the system makes one, or with the report of a sanitizer if it has one. */
#pragma once

#include "daemon/isolate/isolate.h"
#include "daemon/native/module.h"

enum module_activity { MODULE_LOADING, MODULE_HANDLING, MODULE_CLEANING_UP, MODULE_UNLOADING };

/* Blames this thread's crashes on the module, until crash_scope_leave. Call it before any of a module's code
 * runs. The first call installs the signal handlers, so a daemon without modules has none. */
void crash_scope_enter(const struct isolate *isolate, struct native_module *module,
                       enum module_activity activity);
void crash_scope_leave(void);
