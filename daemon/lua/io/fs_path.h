/* Where a path leads, and whether that is in a granted folder. All of this may block. */
#pragma once

#include "daemon/isolate/grants.h"

#include <limits.h>
#include <unistd.h>

struct resolved_path {
    char path[PATH_MAX]; /* absolute, with no link, `.` or `..`; empty for the root */
    size_t size;
    size_t granted_size; /* of the start of `path` that is the granted folder */
};

/* Makes `given` absolute: a relative path starts at the folder of `script`, and follows a folder that
 * `grants`, which may be NULL, has moved. This function touches no file. */
int fs_path_make_absolute(char path[static PATH_MAX], const char *script, const struct grants *grants,
                          const char *given, struct fault *fault);

/* Whether its spelling says so: it ends in a slash, `.` or `..`. `path` is absolute. */
bool fs_path_must_be_folder(const char *path);

enum last_link { FOLLOW_LAST_LINK, KEEP_LAST_LINK };

/* `path` is absolute, and need not exist. Outside the grants it is ISO_E_DENIED whether or not it does. */
int fs_path_resolve(struct resolved_path *resolved, const struct grants *grants, const char *path,
                    enum last_link last, struct fault *fault);

/* As open, for the folder that the first `size` bytes of the resolved name. A link that has appeared since
 * fs_path_resolve is not followed. */
int fs_path_open_folder(const struct resolved_path *resolved, size_t size, int flags);

/* Likewise for the folder that holds it, in which it has `*name`. */
int fs_path_open_parent(const struct resolved_path *resolved, int flags, const char **name);

/* Explains errno, with the nearest of our codes. */
int fs_explain_errno(struct fault *fault);

static inline void close_scoped(const int *descriptor) {
    if (*descriptor >= 0)
        close(*descriptor);
}

#define scoped_descriptor __attribute__((cleanup(close_scoped))) int
