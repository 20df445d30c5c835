/* Resolves paths, and checks that they are in a granted folder. Functions that touch files may block. */
#pragma once

#include "daemon/host/resolved_path.h"
#include "daemon/isolate/grants.h"

#include <limits.h>
#include <unistd.h>

/* Makes `given` absolute, without touching any file. A relative path starts at the folder of `script`, and is
 * redirected if it leads into a folder that `grants` lists as moved. `grants` may be NULL. */
int fs_path_make_absolute(char path[static PATH_MAX], const char *script, const struct grants *grants,
                          const char *given, struct fault *fault);

/* Whether the absolute path ends in a slash, `.` or `..`, and so can only name a folder. */
bool fs_path_must_be_folder(const char *path);

/* Resolves an absolute path, which need not exist. Outside the grants it always gives ISO_E_DENIED. */
int fs_path_resolve(struct resolved_path *resolved, const struct grants *grants, const char *path,
                    enum last_link last, struct fault *fault);

/* Like open, for the folder that the first `size` bytes of the path name. It fails at any symbolic link that
 * has appeared since fs_path_resolve. */
int fs_path_open_folder(const struct resolved_path *resolved, size_t size, int flags);

/* Like fs_path_open_folder, for the parent folder. It sets `*name` to the path's last component. */
int fs_path_open_parent(const struct resolved_path *resolved, int flags, const char **name);

/* Sets the fault from errno, with the nearest ISO_E_ code, and returns that code. */
int fs_explain_errno(struct fault *fault);

static inline void close_scoped(const int *descriptor) {
    if (*descriptor >= 0)
        close(*descriptor);
}

#define scoped_descriptor __attribute__((cleanup(close_scoped))) int
