/* A job of `serve`: runs the user's command for one message, and turns the outcome into the reply. `--jobs`
 * limits how many run at once. This is not a queue's job, though its message may be one. */
#pragma once

#include "client/cli/base/cli.h"
#include "client/cli/messaging/job_stream.h"

struct serve_job {
    iso_message *message; /* NULL if the job is idle */
    struct subprocess process;
    int wait_status; /* once the process has exited. A stream may then still have lines to emit */
    struct job_stream stream;
};

/* Takes ownership of `message`, and starts the command. If the command cannot start, the message fails.
 * A call that has been cancelled is not started. */
int job_start(struct cli *cli, struct serve_job *job, iso_message *message);

/* With --stream, tells the daemon that a call which may have to wait its turn is a stream. */
void job_announce(struct cli *cli, const iso_message *message);

/* Frees an ISO_ROOM or ISO_CANCELLED notice, and updates its job for the next job_advance. */
void job_take_notice(iso_message *notice);

/* Fails a stream that still waits for its reader when `serve` has to exit. Returns false for any other job.
 */
bool job_abandon_stream(struct serve_job *job);

/* Emits what the command has printed, for a stream. Once the process has been reaped and nothing is left to
 * emit, this answers, finishes or fails the message, and leaves the job idle. */
int job_advance(struct cli *cli, struct serve_job *job);
