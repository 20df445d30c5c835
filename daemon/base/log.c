#include "daemon/base/log.h"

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

enum { WRITE_TIMEOUT_MS = 100, TEXT_LIMIT = 3000, WARNING_BURST = 20, WARNINGS_PER_SECOND = 2 };

static struct lock output_lock = LOCK_INITIALIZER(LOCK_LOG);
static unsigned lost_lines; /* since the last write that succeeded; under output_lock */
static pthread_once_t journal_once = PTHREAD_ONCE_INIT;
static bool is_journal;

/* $JOURNAL_STREAM must match standard error, since programs that log elsewhere inherit the variable too. */
static void detect_journal(void) {
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat status;
    char own[48];
    if (!stream || fstat(STDERR_FILENO, &status))
        return;
    snprintf(own, sizeof own, "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    is_journal = strcmp(stream, own) == 0;
}

/* Every line starts with this prefix and holds no line break, so logged text cannot forge a priority. The
 * journal adds the program's name itself. */
static void begin_line(struct buffer *line, enum log_priority priority) {
    pthread_once(&journal_once, detect_journal);
    buffer_append_text(line, is_journal ? (char[]){'<', (char)('0' + priority), '>', 0} : "isoportd: ");
}

/* A pipe that polls writable takes PIPE_BUF bytes without blocking. */
static bool write_if_ready(const void *line, size_t size) {
    struct pollfd output = {STDERR_FILENO, POLLOUT, 0};
    return poll(&output, 1, lost_lines ? 0 : WRITE_TIMEOUT_MS) == 1 && write(STDERR_FILENO, line, size) > 0;
}

static void write_line(enum log_priority priority, unsigned dropped, const char *format, va_list arguments) {
    char text[TEXT_LIMIT], note[96];
    int length = vsnprintf(text, sizeof text, format, arguments);
    /* The buffer never grows, so that a lack of memory can be logged. An escaped byte takes four at most. */
    uint8_t storage[4 * sizeof text + 3 * sizeof note];
    struct buffer line = {.data = storage, .capacity = sizeof storage};
    begin_line(&line, priority);
    utf8_escape(&line, text, strlen(text), "\t");
    if (length >= TEXT_LIMIT || line.size > PIPE_BUF - 2 * sizeof note) {
        buffer_truncate(&line, utf8_valid_prefix(line.data, line.size < TEXT_LIMIT ? line.size : TEXT_LIMIT));
        buffer_append_text(&line, " [cut]");
    }
    if (dropped)
        buffer_append(&line, note, snprintf(note, sizeof note, " [after %u like it, not logged]", dropped));

    lock_scope(&output_lock);
    if (lost_lines)
        buffer_append(&line, note,
                      snprintf(note, sizeof note, " [after %u lost to a stalled log]", lost_lines));
    buffer_append_text(&line, "\n");
    lost_lines = write_if_ready(line.data, line.size) ? 0 : lost_lines + 1;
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
