/* One run of a command, in a process group of its own. Its input is a file in memory, so nothing waits for it
 * to read. It ends when the command's own process does, whoever still holds its pipes. */
#pragma once

#include "proto/buffer.h"

#include <sys/types.h>

enum {
    SUBPROCESS_STDERR_KEPT = 2048
}; /* the daemon cuts an error at 3,000 bytes, which would lose the end */

struct subprocess {
    pid_t pid;                    /* and its group; 0 if it is not running */
    int stdout_pipe, stderr_pipe; /* -1 once closed */
    size_t output_limit;
    struct buffer output;
    struct buffer errors;       /* the last SUBPROCESS_STDERR_KEPT bytes */
    bool exceeded_output_limit; /* it passed the limit, and was killed */
    bool errors_truncated;
};

/* Looks for the program as subprocess_start will. Returns 0 or an errno. */
int subprocess_find_program(const char *program);

/* Returns 0 or an errno. */
int subprocess_start(struct subprocess *process, char **argv, const struct buffer *input,
                     size_t output_limit);

/* What an error of subprocess_start means for this program. */
const char *subprocess_strerror(const char *program, int error);

/* Takes what waits in its pipes now. */
void subprocess_read(struct subprocess *process);

void subprocess_signal(const struct subprocess *process, int number);

/* If it has ended: kills what it left in its group, takes the last of its output, and gives its wait status.
 */
bool subprocess_reap(struct subprocess *process, int *status);

/* For one that is not running. */
void subprocess_deinit(struct subprocess *process);
