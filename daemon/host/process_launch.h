/* Starts a child process that inherits nothing of the daemon's but its user, its sandbox and most of its
 * environment, and that cannot outlive the daemon. */
#pragma once

#include "proto/fault.h"

#include <limits.h>
#include <stdatomic.h>
#include <sys/types.h>

struct command {
    char *const *words;      /* the file, which is absolute or is looked up in $PATH; its arguments; NULL */
    const char *folder;      /* its working folder */
    const char *socket_path; /* for $ISOPORT_SOCKET */
};

/* What the child writes before its exec. It must be in shared memory, since vfork may be a plain fork. */
struct launch_report {
    _Atomic pid_t pid;
    atomic_int error;       /* an errno, or 0 */
    atomic_bool is_at_exec; /* the error is that of the exec */
};

struct launch {
    pid_t pid;
    int output;      /* reads the child's standard output and error; the caller closes it */
    int lifeline[2]; /* a pipe whose closing kills the child's process group */
};

/* Finds the executable file that the first word of a command names. */
int command_find_file(const char *word, char path[static PATH_MAX], struct fault *fault);

/* Raises the daemon's soft limit on open files to the hard limit. Children get the former limit. */
void launch_raise_descriptor_limit(void);

/* The calling thread must have every signal blocked, and must outlive the child. It may wait for the disk.
 * After an error there is no child. */
int launch_command(struct launch *launch, const struct command *command, struct launch_report *report,
                   struct fault *fault);
void launch_deinit(struct launch *launch);

/* Once the child has ended: fails if it never came to run the command. */
int launch_check(const struct launch_report *report, const struct command *command, struct fault *fault);
