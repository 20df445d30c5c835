/* The daemon's log, on standard error. Any thread may write to it. Control characters are escaped, and long
 * lines are cut. If the reader or the disk stalls, the daemon does not (daemon/base/log_output.h).
 * If standard error is systemd's journal, each line carries its priority. */
#pragma once

#include "daemon/base/atomic.h"

#include <stddef.h>

/* The values are syslog's. */
enum log_priority { LOG_AS_ERROR = 3, LOG_AS_WARNING, LOG_AS_NOTICE, LOG_AS_INFO };

/* A rate limit for log lines. A zeroed limiter is ready for use. */
struct log_limiter {
    _Atomic uint64_t busy_until; /* when the lines so far would be through, at the steady rate */
    atomic_uint dropped;         /* the lines that were refused since the last one that was written */
};

/* Whether one more line fits within `burst` lines at once, and `per_second` in the long run. */
bool log_limiter_allows(struct log_limiter *limiter, unsigned burst, unsigned per_second);

/* Writes a line that log_limiter_allows has allowed, and adds how many lines the limiter dropped before it.
 * `limiter` is NULL for a line that has no rate limit. */
void log_with_drop_count(struct log_limiter *limiter, enum log_priority priority, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#define log_error(...) log_with_drop_count(NULL, LOG_AS_ERROR, __VA_ARGS__)
#define log_warning(...) log_with_drop_count(NULL, LOG_AS_WARNING, __VA_ARGS__)
#define log_notice(...) log_with_drop_count(NULL, LOG_AS_NOTICE, __VA_ARGS__)

/* Writes a warning under a low rate limit. Use it for trouble that a client or script can repeat at will. */
void log_rate_limited(struct log_limiter *limiter, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
