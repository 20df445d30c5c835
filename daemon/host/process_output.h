/* Writes a child's output to the log, a line at a time and under a rate limit. */
#pragma once

#include "daemon/base/log.h"

enum { OUTPUT_LINE_LIMIT = 2000 }; /* the rest of a longer line is left out */

/* The caller sets the first two fields, and zeroes the rest. */
struct process_output {
    const char *name; /* of the program; each line begins with it */
    int descriptor;   /* -1 once it is closed */
    struct log_limiter limiter;
    bool was_reported_flooding;
    bool is_cut; /* the present line is too long, and has been logged */
    size_t size;
    char line[OUTPUT_LINE_LIMIT];
};

/* Reads once from the descriptor, which must be readable. At the end of the output, it closes that. */
void process_output_read(struct process_output *output);

/* Logs a last line that has no newline. It does nothing if the descriptor is closed already. */
void process_output_close(struct process_output *output);
