#include "daemon/base/log.h"

#include "daemon/base/clock.h"
#include "daemon/base/log_output.h"
#include "proto/utf8.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>

enum { TEXT_LIMIT = 3000, WARNING_BURST = 20, WARNINGS_PER_SECOND = 2 };

static void write_line(enum log_priority priority, unsigned dropped, const char *format, va_list arguments) {
    char text[TEXT_LIMIT], note[96];
    int length = vsnprintf(text, sizeof text, format, arguments);
    /* The buffer never grows, so that a lack of memory can be logged. An escaped byte takes four at most. */
    uint8_t storage[4 * sizeof text + 3 * sizeof note];
    struct buffer line = {.data = storage, .capacity = sizeof storage};
    log_output_begin_line(&line, priority);
    utf8_escape(&line, text, strlen(text), "\t");
    if (length >= TEXT_LIMIT || line.size > PIPE_BUF - 2 * sizeof note) {
        buffer_truncate(&line, utf8_valid_prefix(line.data, line.size < TEXT_LIMIT ? line.size : TEXT_LIMIT));
        buffer_append_text(&line, " [cut]");
    }
    if (dropped)
        buffer_append(&line, note, snprintf(note, sizeof note, " [after %u like it, not logged]", dropped));
    buffer_append_text(&line, "\n");
    log_output_write(priority, line.data, line.size);
}

bool log_limiter_allows(struct log_limiter *limiter, unsigned burst, unsigned per_second) {
    uint64_t now = clock_coarse(), interval = SECOND / per_second;
    uint64_t busy_until = relaxed_load(&limiter->busy_until);
    do {
        if (busy_until + interval > now + burst * interval) {
            relaxed_add(&limiter->dropped, 1);
            return false;
        }
    } while (!atomic_compare_exchange_weak(&limiter->busy_until, &busy_until,
                                           (busy_until > now ? busy_until : now) + interval));
    return true;
}

void log_with_drop_count(struct log_limiter *limiter, enum log_priority priority, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_line(priority, limiter ? atomic_exchange(&limiter->dropped, 0) : 0, format, arguments);
    va_end(arguments);
}

void log_rate_limited(struct log_limiter *limiter, const char *format, ...) {
    if (!log_limiter_allows(limiter, WARNING_BURST, WARNINGS_PER_SECOND))
        return;
    va_list arguments;
    va_start(arguments, format);
    write_line(LOG_AS_WARNING, atomic_exchange(&limiter->dropped, 0), format, arguments);
    va_end(arguments);
}
