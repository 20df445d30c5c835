/* Absolute paths as text. Only path_is_same_file looks at the file system, and follows links. */
#pragma once

#include <stdbool.h>

/* Removes every `.`, `..` and spare slash from an absolute path, in place. */
void path_normalize(char *path);

/* If `path` is `folder` or lies under it, returns the rest of `path`, which is empty or starts with a slash.
 * Otherwise returns NULL. `folder` has no trailing slash, unless it is the root. */
const char *path_under(const char *path, const char *folder);

/* What follows the last slash, or the whole path if it has none. */
const char *path_file_name(const char *path);

/* Whether the path is under /tmp or /var/tmp. */
bool path_is_temporary(const char *path);

/* Whether both paths lead to one file that exists. */
bool path_is_same_file(const char *left, const char *right);
