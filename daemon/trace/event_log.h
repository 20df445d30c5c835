/* The event log, which `isoport events` shows: the latest ends of isolates, errors, timeouts, refusals,
 * dead letters and failed jobs. It is kept even when no trace runs. A repeated event only adds to a count.
 * When the log is full, the largest category loses its oldest event, so that a flood cannot push out the
 * others. Any thread may use the log. */
#pragma once

#include "daemon/trace/trace_event.h"

enum { EVENT_LOG_LIMIT = 1000 };

enum event_category {
    CATEGORY_EXITS,
    CATEGORY_KILLS,
    CATEGORY_FAILURES,
    CATEGORY_REFUSALS,
    CATEGORY_DEAD_LETTERS,
    CATEGORY_ERRORS,
    CATEGORY_TIMEOUTS,
    CATEGORY_JOBS, /* that have failed for good */
    CATEGORY_COUNT
};

struct event_log {
    struct lock lock;
    struct list all; /* oldest first, as is each list in `by_category` */
    struct list by_category[CATEGORY_COUNT];
    size_t counts[CATEGORY_COUNT];
    struct table records; /* by repeat_hash */
    uint64_t key[2];      /* for siphash */
};

void event_log_init(struct event_log *event_log);
void event_log_deinit(struct event_log *event_log);

void event_log_add(struct event_log *event_log, enum event_category category,
                   const struct trace_event *event);

/* Appends an array of maps, oldest first. */
void event_log_write(struct event_log *event_log, struct buffer *out, bool is_for_administrator);
