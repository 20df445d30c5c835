#include "client/cli/messaging/job_stream.h"

#include "client/cli/base/clock.h"
#include "client/cli/messaging/command_io.h"

enum { SIGTERM_DELAY_US = 1000 * 1000 };

void job_stream_close(struct job_stream *stream, struct subprocess *process) {
    if (!stream->is_closed)
        stream->sigterm_at_us = clock_microseconds() + SIGTERM_DELAY_US;
    stream->is_closed = true;
    stream->is_waiting = false;
    subprocess_close_output(process);
}

int job_stream_terminate_if_due(struct job_stream *stream, const struct subprocess *process) {
    if (!stream->sigterm_at_us || !process->pid)
        return -1;
    uint64_t now = clock_microseconds();
    if (now < stream->sigterm_at_us)
        return (int)((stream->sigterm_at_us - now + 999) / 1000);
    stream->sigterm_at_us = 0;
    subprocess_signal(process, SIGTERM);
    return -1;
}

/* Returns the library's result, and records in `stream` an error that is to fail the call. */
static int emit_line(struct cli *cli, struct job_stream *stream, const iso_message *call, const uint8_t *line,
                     size_t size) {
    scoped_buffer part = {0};
    command_line_to_part(cli, line, size, &part);
    if (part.failed || !part.size)
        return fault_set(&stream->error, ISO_E_LIMIT, "there is no memory for a part");
    int result = iso_emit(cli->client, call, part.data, part.size, ISO_NOWAIT | ISO_MORE);
    if (result && result != ISO_E_FULL && result != ISO_E_CLOSED && result != ISO_E_DISCONNECTED)
        fault_format(&stream->error, result, "a line of %s cannot be a part: %s", cli->arguments[1],
                     iso_last_error(cli->client));
    return result;
}

void job_stream_emit(struct cli *cli, struct job_stream *stream, const iso_message *call,
                     struct subprocess *process) {
    struct buffer *output = &process->output;
    if (stream->is_waiting || stream->is_closed || output->failed || !output->size)
        return;
    bool has_all_output = !process->pid || process->stdout_pipe < 0;
    size_t done = 0;
    int result = 0;
    while (!result && done < output->size) {
        const uint8_t *line = output->data + done, *end = memchr(line, '\n', output->size - done);
        if (!end && !has_all_output)
            break;
        size_t size = end ? (size_t)(end + 1 - line) : output->size - done;
        if (!(result = emit_line(cli, stream, call, line, size)))
            done += size;
    }
    buffer_consume(output, done);
    stream->is_waiting = result == ISO_E_FULL;
    if (stream->error.code)
        subprocess_signal(process, SIGKILL);
    if (result && !stream->is_waiting)
        job_stream_close(stream, process);
}
