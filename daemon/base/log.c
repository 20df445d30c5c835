#include "daemon/base/log.h"

#include "daemon/base/clock.h"
#include "daemon/base/lock.h"
#include "proto/utf8.h"

#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { STALL_PATIENCE_MS = 100, TEXT_LIMIT = 3000, BOUNDED_BURST = 20, BOUNDED_PER_SECOND = 2 };

/* Standard error belongs to the process, and so does this. */
static struct lock output_lock = LOCK_INITIALIZER(LOCK_LOG);
static unsigned lost_lines;
static pthread_once_t looked_for_journal = PTHREAD_ONCE_INIT;
static bool is_journal;

/* The variable alone does not tell: it is inherited by programs whose standard error is something else. */
static void look_for_journal(void) {
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat status;
    char own[48];
    if (!stream || fstat(STDERR_FILENO, &status))
        return;
    snprintf(own, sizeof own, "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    is_journal = strcmp(stream, own) == 0;
}

/* Every line starts with this and holds no line break, so nobody's text can choose its priority. The journal
 * adds the program's name itself. */
static void begin_line(struct buffer *line, enum log_priority priority) {
    pthread_once(&looked_for_journal, look_for_journal);
    buffer_append_text(line, is_journal ? (char[]){'<', (char)('0' + priority), '>', 0} : "isoportd: ");
}

/* A pipe that polls writable takes PIPE_BUF bytes without blocking. */
static bool write_if_ready(const void *line, size_t size) {
    struct pollfd output = {STDERR_FILENO, POLLOUT, 0};
    return poll(&output, 1, lost_lines ? 0 : STALL_PATIENCE_MS) == 1 && write(STDERR_FILENO, line, size) > 0;
}

static void emit(enum log_priority priority, unsigned left_out, const char *format, va_list arguments) {
    char text[TEXT_LIMIT], note[96];
    int length = vsnprintf(text, sizeof text, format, arguments);
    /* It never grows, so that running out of memory can be logged. An escaped byte takes four at most. */
    uint8_t room[4 * sizeof text + 3 * sizeof note];
    struct buffer line = {.data = room, .capacity = sizeof room};
    begin_line(&line, priority);
    utf8_escape(&line, text, strlen(text), "\t");
    if (length >= TEXT_LIMIT || line.size > PIPE_BUF - 2 * sizeof note) {
        buffer_truncate(&line, utf8_valid_prefix(line.data, line.size < TEXT_LIMIT ? line.size : TEXT_LIMIT));
        buffer_append_text(&line, " [cut]");
    }
    if (left_out)
        buffer_append(&line, note, snprintf(note, sizeof note, " [after %u like it, not logged]", left_out));

    lock_scope(&output_lock);
    if (lost_lines)
        buffer_append(&line, note,
                      snprintf(note, sizeof note, " [after %u lost to a stalled log]", lost_lines));
    buffer_append_text(&line, "\n");
    lost_lines = write_if_ready(line.data, line.size) ? 0 : lost_lines + 1;
}

void log_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    emit(LOG_AS_ERROR, 0, format, arguments);
    va_end(arguments);
}

void log_warning(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    emit(LOG_AS_WARNING, 0, format, arguments);
    va_end(arguments);
}

void log_notice(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    emit(LOG_AS_NOTICE, 0, format, arguments);
    va_end(arguments);
}

bool log_limiter_allows(struct log_limiter *gate, unsigned burst, unsigned per_second) {
    uint64_t now = clock_coarse(), interval = SECOND / per_second;
    uint64_t busy_until = relaxed_load(&gate->busy_until);
    do {
        if (busy_until + interval > now + burst * interval) {
            relaxed_add(&gate->dropped, 1);
            return false;
        }
    } while (!atomic_compare_exchange_weak(&gate->busy_until, &busy_until,
                                           (busy_until > now ? busy_until : now) + interval));
    return true;
}

void log_with_drop_count(struct log_limiter *gate, enum log_priority priority, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    emit(priority, atomic_exchange(&gate->dropped, 0), format, arguments);
    va_end(arguments);
}

void log_rate_limited(struct log_limiter *gate, const char *format, ...) {
    if (!log_limiter_allows(gate, BOUNDED_BURST, BOUNDED_PER_SECOND))
        return;
    va_list arguments;
    va_start(arguments, format);
    emit(LOG_AS_WARNING, atomic_exchange(&gate->dropped, 0), format, arguments);
    va_end(arguments);
}
