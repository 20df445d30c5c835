/* The module "isoport.fs". Each call becomes an fs_operation, which runs on a worker that may block. */
#pragma once

#include "daemon/lua/io/fs_path.h"
#include "daemon/lua/io/fs_queue.h"

#include <lua.h>
#include <sys/stat.h>

int fs_open(lua_State *L);

/* Starts the names of the temporary files that `replace` and `write` make. `list` leaves those out. */
#define TEMPORARY_PREFIX ".isoport-tmp-"

struct fs_operation {
    struct fs_job job;
    const struct fs_function *function;
    const char *path; /* absolute; stored after the data */
    const char *state_folder;
    size_t data_size;
    char data[];
};

/* Runs an operation, and may block. A fault has only the reason; fs.c adds the function and the path. */
typedef int fs_action(struct fs_operation *operation, const struct resolved_path *resolved,
                      struct fault *fault);

fs_action fs_append, fs_write, fs_replace, fs_remove, fs_mkdir;
fs_action fs_read; /* the job's `result` gets the file's content */
fs_action fs_list; /* `result` gets the sorted names, each with a NUL after it */
fs_action fs_stat; /* `result` gets a struct stat, or stays empty if the file does not exist */

/* Returns a descriptor or an error. It opens only a regular file: others could block or have side effects. */
int fs_open_regular(const struct resolved_path *resolved, int flags, struct stat *info, struct fault *fault);
int fs_expect_regular(const struct stat *info, struct fault *fault);
