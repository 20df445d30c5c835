/* A message that serve is handling: from the message to a job, and from the job's end to the answer. */
#pragma once

#include "client/cli/job.h"
#include "client/cli/session.h"

struct task {
    iso_message *message; /* NULL if this one is free */
    struct job job;
};

/* Takes `message`, and runs the session's COMMAND for it. If that cannot start, the message fails. */
int task_start(struct session *session, struct task *task, iso_message *message);

/* If the job has ended, answers the message and frees the task. */
int task_finish_if_ended(struct session *session, struct task *task);
