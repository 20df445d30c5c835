/* A child process, in a process group of its own. Its standard input is a memfd, so the parent never waits
 * for it to read. It counts as ended when the child itself exits, even if descendants still hold its
 * pipes. */
#pragma once

#include "proto/buffer.h"

#include <sys/types.h>

/* The daemon cuts an error at 3,000 bytes, so keeping more would lose the end of standard error. */
enum { SUBPROCESS_STDERR_KEPT = 2048 };

struct subprocess {
    pid_t pid;                    /* also the id of its group; 0 if it is not running */
    int stdout_pipe, stderr_pipe; /* -1 once closed */
    size_t output_limit;
    bool limit_is_per_line; /* the caller takes each whole line out of `output` before it reads again */
    struct buffer output;
    struct buffer errors;       /* the last SUBPROCESS_STDERR_KEPT bytes */
    bool exceeded_output_limit; /* and so the process was killed */
    bool errors_truncated;
};

/* Checks that subprocess_start would find an executable `program`. Returns 0 or an errno. */
int subprocess_find_program(const char *program);

/* Starts `argv` with `input` as its standard input. Returns 0 or an errno. */
int subprocess_start(struct subprocess *process, char **argv, const struct buffer *input,
                     size_t output_limit);

/* Explains an errno that subprocess_start returned for `program`. */
const char *subprocess_strerror(const char *program, int error);

/* These read what is in a pipe, without blocking. The first kills a process whose output exceeds the limit.
 */
void subprocess_read_output(struct subprocess *process);
void subprocess_read_errors(struct subprocess *process);

/* Drops `output` and closes its pipe, so that the process gets SIGPIPE when it next writes there. */
void subprocess_close_output(struct subprocess *process);

void subprocess_signal(const struct subprocess *process, int number);

/* Returns false if the child is still running. Otherwise kills the rest of its process group, reads its
 * remaining output, and sets `*status` as waitpid does. */
bool subprocess_reap(struct subprocess *process, int *status);

/* The process must not be running. */
void subprocess_deinit(struct subprocess *process);
