/* One run of a command, in a process group of its own. Its input is a file in memory, so nothing waits for it
 * to read. It ends when the command's own process does, whoever still holds its pipes. */
#pragma once

#include "proto/buffer.h"

#include <sys/types.h>

enum { JOB_ERRORS_KEPT = 2048 }; /* the daemon cuts an error at 3,000 bytes, which would lose the end */

struct job {
    pid_t pid;                   /* and its group; 0 if it is not running */
    int output_pipe, error_pipe; /* -1 once closed */
    size_t output_limit;
    struct buffer output;
    struct buffer errors; /* the last JOB_ERRORS_KEPT bytes */
    bool has_flooded;     /* it passed the limit, and was killed */
    bool errors_are_cut;
};

/* Looks for the program as job_start will. Returns 0 or an errno. */
int job_find_program(const char *program);

/* Returns 0 or an errno. */
int job_start(struct job *job, char **words, const struct buffer *input, size_t output_limit);

/* What an error of job_start means for this program. */
const char *job_explain(const char *program, int error);

/* Takes what waits in its pipes now. */
void job_read(struct job *job);

void job_signal(const struct job *job, int number);

/* If it has ended: kills what it left in its group, takes the last of its output, and gives its wait status.
 */
bool job_reap(struct job *job, int *status);

/* For one that is not running. */
void job_deinit(struct job *job);
