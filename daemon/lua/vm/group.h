/* What the isolates that come from one script share: its folder, and its modules' compiled code.
 * Counted, and safe on any thread. Its memory is in the broker's account. */
#pragma once

#include "daemon/actor/broker.h"

#include <lua.h>

struct script_group;

/* With one reference. Copies `path`, which is absolute, and `source`, which is NULL to read `path` later.
 * It touches no file, so the loop's thread may call it. */
int group_new(struct broker *broker, const char *path, const void *source, size_t source_size,
              struct script_group **out, struct fault *fault);
struct script_group *group_retain(struct script_group *group);
void group_release(struct script_group *group); /* or NULL */

const char *group_path(const struct script_group *group);

/* A copy that lasts as long as the group, or NULL once it has very many. */
const char *group_intern_file_name(struct script_group *group, const char *file);

/* For the group's first isolate, once, under protection: compiles the script and pushes its function.
 * Otherwise pushes nothing and returns ISO_E_INVALID (with file and line), ISO_E_NOT_FOUND, ISO_E_DENIED,
 * ISO_E_TOO_LARGE or ISO_E_LIMIT. Chunks are named "@" and their absolute path. */
int group_load_script(struct script_group *group, lua_State *L, struct fault *fault);

/* Likewise for STEM.lua or else STEM/init.lua, which source_find looks for. Only the first isolate to ask
 * looks for it, reads it and compiles it. */
int group_load_module(struct script_group *group, lua_State *L, const char *stem, struct fault *fault);

/* source_find for one path, from this group's script. */
int group_resolve(const struct script_group *group, const char *path, char *resolved, struct fault *fault);
