/* The last deaths, refusals and dead letters, for whoever comes after the fact. A repeat only adds to a
 * count, and the most numerous kind makes room, so no flood pushes out the rest. Any thread. */
#pragma once

#include "daemon/trace/trace_event.h"

enum { HISTORY_LIMIT = 1000 };

enum shelf { SHELF_EXITS, SHELF_KILLS, SHELF_FAILURES, SHELF_REFUSALS, SHELF_DEAD_LETTERS, SHELF_COUNT };

struct event_log {
    struct lock lock; /* a leaf */
    struct list all;  /* oldest first, as are the shelves */
    struct list shelves[SHELF_COUNT];
    size_t counts[SHELF_COUNT];
    struct table records;
    uint64_t key[2];
};

void event_log_init(struct event_log *event_log);
void event_log_deinit(struct event_log *event_log);

void event_log_add(struct event_log *event_log, enum shelf shelf, const struct trace_event *occurrence);

/* Appends an array of maps, oldest first. */
void event_log_write(struct event_log *event_log, struct buffer *out, bool is_for_administrator);
