#include "daemon/host/process_output.h"

#include "proto/utf8.h"

#include <sys/param.h>
#include <unistd.h>

enum { BURST = 1000, LINES_PER_SECOND = 100, SHARED_BURST = 10000, SHARED_LINES_PER_SECOND = 1000 };

/* All processes share these, since a program that keeps restarting gets a new limiter each time. */
static struct log_limiter shared_limiter, warning_limiter;

static bool may_log(struct process_output *output) {
    if (log_limiter_allows(&output->limiter, BURST, LINES_PER_SECOND)) {
        if (log_limiter_allows(&shared_limiter, SHARED_BURST, SHARED_LINES_PER_SECOND))
            return true;
        relaxed_add(&output->limiter.dropped, 1);
    }
    if (!output->was_reported_flooding)
        log_rate_limited(&warning_limiter,
                         "the program %s prints faster than the log's limit, so lines are dropped",
                         output->name);
    output->was_reported_flooding = true;
    return false;
}

/* The log escapes text too, but it would stop at a NUL. */
static void log_line(struct process_output *output) {
    size_t size = output->size - (output->size && output->line[output->size - 1] == '\r');
    output->size = 0;
    if (!may_log(output))
        return;
    scoped_buffer text = {0};
    utf8_escape(&text, output->line, size, "\t");
    buffer_append(&text, "", 1);
    if (!text.failed)
        log_with_drop_count(&output->limiter, LOG_AS_INFO, "%s: %s%s", output->name, (const char *)text.data,
                            output->is_cut ? " [cut]" : "");
}

static void extend_line(struct process_output *output, const char *bytes, size_t size) {
    if (output->is_cut)
        return;
    size_t taken = MIN(size, sizeof output->line - output->size);
    memcpy(output->line + output->size, bytes, taken);
    output->size += taken;
    output->is_cut = taken < size;
    if (output->is_cut)
        log_line(output);
}

static void end_line(struct process_output *output) {
    if (!output->is_cut)
        log_line(output);
    output->is_cut = false;
}

void process_output_read(struct process_output *output) {
    char bytes[16 << 10];
    ssize_t count = read(output->descriptor, bytes, sizeof bytes);
    if (count <= 0) {
        process_output_close(output);
        return;
    }
    const char *at = bytes, *end = bytes + count;
    for (const char *newline; (newline = memchr(at, '\n', (size_t)(end - at))); at = newline + 1) {
        extend_line(output, at, (size_t)(newline - at));
        end_line(output);
    }
    extend_line(output, at, (size_t)(end - at));
}

void process_output_close(struct process_output *output) {
    if (output->descriptor < 0)
        return;
    close(output->descriptor);
    output->descriptor = -1;
    if (output->size)
        end_line(output);
    unsigned dropped = relaxed_load(&output->limiter.dropped);
    if (dropped)
        log_rate_limited(&warning_limiter, "the last %u lines of the program %s were not logged", dropped,
                         output->name);
}
