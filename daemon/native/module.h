/* A module's code, shared by the isolate that a client spawned and its descendants. */
#pragma once

#include "daemon/account/account.h"
#include "daemon/native/isoport-module.h"

/* Only notes the path. NULL if out of memory. */
struct module *module_new(struct account *account, const char *path);

/* Whether the file is a whole library. What only loading would show is left, since that runs its code. */
int module_check(const char *path, uint64_t deadline, struct fault *fault);

/* Once, before it is shared. This reads the file and runs its constructors. */
int module_load(struct module *module, isom_handler **entry, struct fault *fault);

/* Any thread. The last release unloads it. */
struct module *module_retain(struct module *module);
void module_release(struct module *module);
