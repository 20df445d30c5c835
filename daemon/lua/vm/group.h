/* A group is what the isolates spawned from one script share: the script's path, and its modules' bytecode.
 * It is reference-counted and thread-safe. Its memory is charged to the broker's account. */
#pragma once

#include "daemon/actor/broker.h"

#include <lua.h>

struct script_group;

/* Creates a group with one reference. It copies the absolute `path`, and `source`, which is NULL if the file
 * is to be read later. It touches no file, so the event loop may call it. */
int group_new(struct broker *broker, const char *path, const void *source, size_t source_size,
              struct script_group **out, struct fault *fault);
struct script_group *group_retain(struct script_group *group);
void group_release(struct script_group *group); /* accepts NULL */

const char *group_path(const struct script_group *group);

/* Returns a copy of the name that lasts as long as the group, or NULL if the group has too many. */
const char *group_intern_file_name(struct script_group *group, const char *file);

/* Compiles the script and pushes its function. The group's first isolate calls it once, in a protected call.
 * On failure it pushes nothing, and returns ISO_E_INVALID (with file and line), ISO_E_NOT_FOUND,
 * ISO_E_DENIED, ISO_E_TOO_LARGE or ISO_E_LIMIT. A chunk's name is "@" and its absolute path. */
int group_load_script(struct script_group *group, lua_State *L, struct fault *fault);

/* Pushes the function of the module STEM.lua, or else STEM/init.lua, and fails like group_load_script. Only
 * the first isolate that asks finds the file (with source_find), reads it and compiles it. */
int group_load_module(struct script_group *group, lua_State *L, const char *stem, struct fault *fault);

/* Calls source_find for one path, starting from the folder of this group's script. */
int group_resolve(const struct script_group *group, const char *path, char *resolved, struct fault *fault);
