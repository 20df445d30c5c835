/* The operations that look at files. They block, and leave their answer in the job's `result`. */
#pragma once

#include "daemon/lua/io/fs_operation.h"

fs_action fs_read; /* the content */
fs_action fs_list; /* the names in order, each with a NUL after it */
fs_action fs_stat; /* a struct stat, or nothing if it does not exist */

/* Opens the resolved, and only if it is a regular file: anything else could block or have effects. Returns
 * the descriptor, or an error. */
int fs_open_regular(const struct resolved_path *resolved, int flags, struct stat *info, struct fault *fault);

int fs_expect_regular(const struct stat *info, struct fault *fault);
