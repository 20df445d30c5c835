/* A module's loaded code. The isolate that a client spawned shares it with all its descendants. */
#pragma once

#include "daemon/account/account.h"
#include "daemon/native/isoport-module.h"

/* Records the path, and does not touch the file. Returns NULL if out of memory. */
struct native_module *module_new(struct account *account, const char *path);

/* Checks that the file is a complete ELF file. It does not load the file, since that would run its code. */
int module_check(const char *path, uint64_t deadline, struct fault *fault);

/* Copies and loads the file, which runs its constructors. Call it once, before the module is shared. */
int module_load(struct native_module *module, isom_handler **entry, struct fault *fault);

/* Any thread may call these. The last release unloads the module. */
const char *module_path(const struct native_module *module);
struct native_module *module_retain(struct native_module *module);
void module_release(struct native_module *module);

/* Makes the dynamic linker's list of libraries, which debuggers read from a core, give the module's own path
 * instead of its copy's. module_load has done so, unless a constructor or a destructor is running. This is
 * async-signal-safe. */
void module_show_path_to_debuggers(struct native_module *module);

/* Whether the path no longer leads to the file as it was loaded. This is async-signal-safe. */
bool module_file_has_changed(const struct native_module *module);
