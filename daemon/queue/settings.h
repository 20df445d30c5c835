/* The settings of a durable queue. docs/queues.md says what each does. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { ATTEMPTS_FOREVER = 0, MOST_ATTEMPTS = 1000000 };

/* For any delay, timeout or `keep`. */
#define LONGEST_QUEUE_TIME_MS (UINT64_C(100) * 365 * 24 * 3600 * 1000)
#define LONGEST_BACKOFF_MS UINT64_C(300000) /* where doubling ends, unless `backoff` itself is longer */

struct queue_settings {
    uint64_t attempts; /* up to MOST_ATTEMPTS, or ATTEMPTS_FOREVER */
    uint64_t backoff_ms;
    uint64_t timeout_ms; /* 0 for none */
    uint64_t max_size;   /* from 1 to INT64_MAX */
    uint64_t keep_ms;
    bool is_ordered;
};

/* All that makes a queue, as the configuration or a command gives it. */
struct queue_spec {
    const char *name;
    struct queue_settings settings;
    const char *capture; /* a capture list (queue_capture.h) */
};

#define DEFAULT_QUEUE_SETTINGS \
    ((struct queue_settings){  \
        .attempts = 5, .backoff_ms = 1000, .max_size = 1 << 30, .keep_ms = 24 * 3600 * 1000})

/* The bound on a queue's kept results and keys. A small `max_size` is meant for the backlog, and must not
 * also limit how many jobs can end within `keep`. */
static inline uint64_t queue_kept_limit(const struct queue_settings *settings) {
    enum { LEAST = 64 << 20 };
    return settings->max_size > LEAST ? settings->max_size : LEAST;
}

/* Returns the name of the first setting that differs, or NULL. */
static inline const char *queue_settings_difference(const struct queue_settings *a,
                                                    const struct queue_settings *b) {
    if (a->attempts != b->attempts)
        return "attempts";
    if (a->backoff_ms != b->backoff_ms)
        return "backoff";
    if (a->timeout_ms != b->timeout_ms)
        return "timeout";
    if (a->max_size != b->max_size)
        return "max_size";
    if (a->keep_ms != b->keep_ms)
        return "keep";
    return a->is_ordered != b->is_ordered ? "ordered" : NULL;
}

static inline bool queue_settings_equal(const struct queue_settings *a, const struct queue_settings *b) {
    return !queue_settings_difference(a, b);
}
