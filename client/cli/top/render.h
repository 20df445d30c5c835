/* Formats the rows and totals of `top` as text that is escaped for a terminal. */
#pragma once

#include "client/cli/top/view.h"

/* The width of each column, or 0 for a column that does not fit. */
struct top_layout {
    size_t widths[TOP_COLUMNS];
    bool never_truncates;
};
struct top_layout top_layout_for(size_t width);

void top_append_headings(struct buffer *out, const struct top_view *view, const struct top_layout *layout,
                         const char *sort_mark);
void top_append_row(struct buffer *out, const struct top_view *view, const struct top_layout *layout,
                    const struct top_row *row);

/* These append the two summary lines, with no line end: uptime and counts, then rates and queues. */
void top_append_totals(struct buffer *out, const struct top_sample *sample);
void top_append_activity(struct buffer *out, const struct top_sample *sample);

/* Writes a row as a msgpack map with every key, for --json. */
void top_write_row(struct buffer *out, const struct top_sample *sample, const struct top_row *row);
