/* A deadline is a time on the monotonic clock, in milliseconds. The deadline 0 means "do not wait". */
#pragma once

#include <limits.h>
#include <stdint.h>
#include <time.h>

#define DEADLINE_NEVER INT64_MAX

static inline uint64_t nanoseconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* Lags by a few milliseconds, and is cheap enough to read for each message. */
static inline uint64_t nanoseconds_now_coarse(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static inline int64_t deadline_now(void) {
    return (int64_t)(nanoseconds_now() / 1000000);
}

/* Rounds up, so that no wait ends early. A negative timeout gives DEADLINE_NEVER. */
static inline int64_t deadline_after(int timeout_ms, int extra_ms) {
    if (timeout_ms < 0)
        return DEADLINE_NEVER;
    return timeout_ms || extra_ms ? deadline_now() + timeout_ms + extra_ms + 1 : 0;
}

static inline int64_t deadline_extend(int64_t deadline, int extra_ms) {
    return deadline == DEADLINE_NEVER ? deadline : (deadline ? deadline : deadline_now()) + extra_ms;
}

/* The milliseconds until `deadline`, as a timeout for poll(2): -1 for DEADLINE_NEVER. */
static inline int deadline_left(int64_t deadline) {
    if (deadline == DEADLINE_NEVER)
        return -1;
    int64_t left = deadline ? deadline - deadline_now() : 0;
    return left < 0 ? 0 : left > INT_MAX ? INT_MAX : (int)left;
}
