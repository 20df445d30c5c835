/* Paths with their symbolic links followed. Unlike realpath, these functions take a path that does not exist
 * yet. They all look at the file system, and so may block. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

struct resolved_path {
    char path[PATH_MAX]; /* absolute, with no symbolic link, `.` or `..`; empty for the root */
    size_t size;
    size_t granted_size; /* set by fs_path_resolve: the length of the prefix that is the granted folder */
};

enum last_link { FOLLOW_LAST_LINK, KEEP_LAST_LINK };

/* Resolves an absolute path. A component that is missing or unreadable is taken as written. Returns 0 or an
 * errno. */
int path_resolve(struct resolved_path *resolved, const char *path, enum last_link last);

/* The length of the prefix of `resolved->path` that is its parent folder. */
size_t resolved_path_parent_size(const struct resolved_path *resolved);

/* Whether `path` is reached through `step`, as one of its folders or links. */
bool path_leads_through(const char *path, const struct resolved_path *step);

/* Whether the path is `folder` or lies in it, also if a second mount gives the folder another path. Neither
 * has to exist. `folder` is absolute, or empty for no folder. */
bool resolved_path_is_inside(const struct resolved_path *resolved, const char *folder);

/* resolved_path_is_inside for an absolute path that is not resolved yet. */
bool path_is_inside(const char *path, const char *folder);
