/* What a caller can do with a job by its id. These are for the caller's runner, with no lock held. Each
 * gives a request, which the disk thread ends. */
#pragma once

#include "daemon/delivery/request.h"

/* Whose jobs a caller sees. NULL stands for a caller who sees the jobs of its own uid in every queue.
 * Only an administrator sees a job that was captured, whoever published it. */
struct job_viewer {
    bool is_administrator;                                                 /* it sees all jobs */
    bool (*may_send)(struct actor *caller, const char *name, size_t size); /* otherwise: the queues */
};

/* The request ends with the job's description. Unless `wait_ms` is 0, that is once the job has ended. */
int job_query(struct actor *caller, uint64_t id, int64_t wait_ms, const struct job_viewer *viewer,
              struct request **out, struct fault *fault);

/* The caller's rights have changed. If `request` waits for a job that the caller may no longer see, it soon
 * ends with ISO_E_DENIED. */
void job_check_wait(struct request *request, const struct job_viewer *viewer);

enum job_command { JOB_CANCEL, JOB_RETRY, JOB_DELETE };

/* The request ends with nil, once the change is on the disk. */
int job_command(struct actor *caller, uint64_t id, enum job_command command, const struct job_viewer *viewer,
                struct request **out, struct fault *fault);
