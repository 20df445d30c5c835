/* A message that serve is handling: from the message to a job, and from the job's end to the answer. */
#pragma once

#include "client/cli/base/cli.h"
#include "client/cli/messaging/subprocess.h"

struct serve_job {
    iso_message *message; /* NULL if this one is free */
    struct subprocess process;
};

/* Takes `message`, and runs the session's COMMAND for it. If that cannot start, the message fails. */
int job_start(struct cli *cli, struct serve_job *job, iso_message *message);

/* If the job has ended, answers the message and frees the task. */
int job_finish_if_ended(struct cli *cli, struct serve_job *job);
