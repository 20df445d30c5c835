/* One call of isoport.fs, as a worker gets it. */
#pragma once

#include "daemon/lua/io/fs_path.h"
#include "daemon/lua/io/fs_queue.h"

#include <sys/stat.h>

/* Of the files that `replace` and `write` make for a moment, and that `list` leaves out. */
#define TEMPORARY_PREFIX ".isoport-tmp-"

struct fs_operation {
    struct fs_job job;
    const struct fs_function *function;
    const char *path; /* absolute; after the data */
    size_t data_size;
    char data[];
};

/* A fault gives only the reason; the caller adds the function and the path. */
typedef int fs_action(struct fs_operation *operation, const struct resolved_path *resolved,
                      struct fault *fault);
