/* Reads the result of job_query for a caller that wants only the job's result or its error. */
#pragma once

#include "daemon/delivery/request.h"

enum { LONGEST_JOB_OUTCOME = 3200 }; /* a worker's longest error, and the sentence around it */

struct job_outcome {
    int error;           /* 0 if the job is done */
    struct value result; /* nil with an error; it points into the request */
    char text[LONGEST_JOB_OUTCOME];
};

/* `query` must have ended without an error. A job that has failed or was cancelled gives ISO_E_FAILED, and
 * one that has not ended gives ISO_E_TIMEOUT. */
void job_read_outcome(const struct request *query, struct job_outcome *out);
