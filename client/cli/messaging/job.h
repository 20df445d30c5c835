/* A job of `serve`: runs the user's command for one message, and turns the outcome into the reply. `--jobs`
 * limits how many run at once. This is not a queue's job, though its message may be one. */
#pragma once

#include "client/cli/base/cli.h"
#include "client/cli/messaging/subprocess.h"

struct serve_job {
    iso_message *message; /* NULL if the job is idle */
    struct subprocess process;
};

/* Takes ownership of `message`, and starts the command. If the command cannot start, the message fails. */
int job_start(struct cli *cli, struct serve_job *job, iso_message *message);

/* If the process has exited, answers, finishes or fails the message, and leaves the job idle. */
int job_finish_if_ended(struct cli *cli, struct serve_job *job);
