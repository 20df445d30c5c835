/* Filters and sorts the rows of a sample, for both the screen and the snapshots. */
#pragma once

#include "client/cli/top/sampler.h"
#include "proto/query.h"

/* The keys of a row. Those before TOP_COLUMNS are shown as columns, from left to right. */
enum top_key {
    TOP_ID,
    TOP_NAME,
    TOP_STATE,
    TOP_MESSAGES,
    TOP_IN,
    TOP_OUT,
    TOP_CPU,
    TOP_QUEUED,
    TOP_MEMORY,
    TOP_COLUMNS,
    TOP_KIND = TOP_COLUMNS,
    TOP_PID,
    TOP_KEYS,
};

extern const struct key top_keys[TOP_KEYS + 1];

static inline bool top_is_in_tenths(unsigned key) {
    return key >= TOP_MESSAGES && key <= TOP_CPU;
}

struct cell top_cell(const struct top_sample *sample, const struct top_row *row, unsigned key);

struct top_view {
    const struct top_sample *sample;
    struct filter filter;
    struct sort_order order;
    struct buffer entries; /* a struct view_entry for each row that passes the filter, in order */
};

/* As filter_add, but a clause with no operator means `name=*TEXT*`. `text` must be part of a C string. */
int top_filter_add(struct filter *filter, const char *text, size_t size, struct fault *fault);

/* Rebuilds `entries`. Call this after the sample, the filter or the order has changed. */
int top_view_rebuild(struct cli *cli, struct top_view *view);

size_t top_view_count(const struct top_view *view);
const struct top_row *top_view_row(const struct top_view *view, size_t index);
