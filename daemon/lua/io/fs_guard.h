/* Keeps isolates out of the state folder, whatever they are granted. That folder holds every user's jobs and
 * stores. It may be created at any time, so each operation is checked anew. These functions may block.
 *
 * In both, `state` is the state folder's absolute path, or empty if there is none. */
#pragma once

#include "daemon/host/resolved_path.h"
#include "proto/fault.h"

/* Returns ISO_E_DENIED for a path in the state folder. If the operation `displaces` what is at the path, by
 * removing it or by putting a file there, it also refuses the folders and links that lead to that folder. */
int fs_guard_check(const struct resolved_path *resolved, const char *state, bool displaces,
                   struct fault *fault);

/* Sets `name` to the state folder's name if `folder` is its parent, and otherwise to an empty string. A
 * listing leaves that name out, so that a script can visit everything that it lists. */
void fs_guard_hidden_name(const struct resolved_path *folder, const char *state,
                          char name[static NAME_MAX + 1]);
