/* Time. Unless a name says otherwise, it is monotonic and in nanoseconds. */
#pragma once

#include <stdint.h>
#include <time.h>

#define MILLISECOND UINT64_C(1000000)
#define SECOND (1000 * MILLISECOND)
#define NEVER UINT64_MAX

/* Timeouts are milliseconds, or one of these. */
enum { TIMEOUT_FOREVER = -1, TIMEOUT_DEFAULT = -2 };

static inline uint64_t clock_read(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

static inline uint64_t clock_now(void) {
    return clock_read(CLOCK_MONOTONIC);
}

static inline uint64_t unix_milliseconds(void) {
    return clock_read(CLOCK_REALTIME) / MILLISECOND;
}

/* Several times cheaper than clock_now, but up to one of the kernel's ticks behind. */
static inline uint64_t clock_coarse(void) {
    return clock_read(CLOCK_MONOTONIC_COARSE);
}

/* How far clock_coarse may be behind. It advances by whole ticks, and only when a tick is handled. */
static inline uint64_t clock_coarse_lag(void) {
    struct timespec tick = {0};
    clock_getres(CLOCK_MONOTONIC_COARSE, &tick);
    return 2 * (uint64_t)tick.tv_nsec;
}

/* The CPU time that this thread has used. Reading it costs a system call. */
static inline uint64_t clock_of_thread(void) {
    return clock_read(CLOCK_THREAD_CPUTIME_ID);
}

/* Returns NEVER for a timeout that is negative, or so long that it would overflow. */
static inline uint64_t deadline_after(uint64_t now, int64_t milliseconds) {
    return (uint64_t)milliseconds > INT64_MAX / MILLISECOND ? NEVER
                                                            : now + (uint64_t)milliseconds * MILLISECOND;
}
