/* The daemon's log: one line an event on standard error, from any thread. Control characters are spelled
 * out, long lines are cut, and a reader that stalls costs lines, which are counted, but never the daemon.
 * If standard error is the journal, each line carries its priority. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* With syslog's numbers. */
enum log_priority { LOG_AS_ERROR = 3, LOG_AS_WARNING, LOG_AS_NOTICE, LOG_AS_INFO };

/* An error. */
void log_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

void log_warning(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* For what is worth knowing, and is no trouble. */
void log_notice(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Lets a burst of lines through, then a steady few. Zeroed, it is ready. */
struct log_limiter {
    _Atomic uint64_t busy_until;
    atomic_uint dropped;
};

/* Whether one more line fits within `burst` at once and `per_second` in the long run. */
bool log_limiter_allows(struct log_limiter *gate, unsigned burst, unsigned per_second);

/* A line that the gate has admitted. It says how many were left out before it. */
void log_with_drop_count(struct log_limiter *gate, enum log_priority priority, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* A warning, for trouble that others can repeat at will. Both of the above, at a low rate. */
void log_rate_limited(struct log_limiter *gate, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
