/* Monotonic time in nanoseconds. */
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

/* Up to a scheduler tick behind, and several times cheaper. */
static inline uint64_t clock_coarse(void) {
    return clock_read(CLOCK_MONOTONIC_COARSE);
}

/* The CPU time that this thread has used, which a busy machine does not stretch. It costs a system call. */
static inline uint64_t clock_of_thread(void) {
    return clock_read(CLOCK_THREAD_CPUTIME_ID);
}

/* A negative timeout, or one of centuries, never ends. */
static inline uint64_t deadline_after(uint64_t now, int64_t milliseconds) {
    return (uint64_t)milliseconds > INT64_MAX / MILLISECOND ? NEVER
                                                            : now + (uint64_t)milliseconds * MILLISECOND;
}
