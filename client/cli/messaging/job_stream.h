/* For `serve --stream`: emits each line that a command prints as a part of its call.
 *
 * While the reader has no room, the command's output is not read, so the pipe holds the command back. Once
 * the call is cancelled the pipe is closed, so the command's next write fails as it would under `| head`. A
 * command that prints nothing more would hold its job for ever, so it gets SIGTERM a little later. */
#pragma once

#include "client/cli/base/cli.h"
#include "client/cli/messaging/subprocess.h"

/* A zeroed struct is right for a new call. */
struct job_stream {
    bool is_waiting;        /* for ISO_ROOM */
    bool is_closed;         /* nothing more is emitted: the call was cancelled, or `error` says why not */
    struct fault error;     /* its code is 0 unless the call is to fail */
    uint64_t sigterm_at_us; /* 0 unless the command is still to get that signal */
};

/* Emits the whole lines in the process's output, and once it has exited the rest, while there is room. */
void job_stream_emit(struct cli *cli, struct job_stream *stream, const iso_message *call,
                     struct subprocess *process);

/* Drops the output that has not been emitted, and closes the pipe. */
void job_stream_close(struct job_stream *stream, struct subprocess *process);

/* Sends SIGTERM to the command of a closed stream, once that is due. Returns the milliseconds until then, or
 * -1 if there is nothing to wait for. */
int job_stream_terminate_if_due(struct job_stream *stream, const struct subprocess *process);
