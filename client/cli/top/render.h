/* The rows and totals of `top`, as text that is safe in a terminal. */
#pragma once

#include "client/cli/top/view.h"

/* The width of each column, or 0 for one that there is no room for. */
struct top_layout {
    size_t widths[TOP_COLUMNS];
    bool never_truncates;
};
struct top_layout top_layout_for(size_t width);

void top_append_headings(struct buffer *out, const struct top_view *view, const struct top_layout *layout,
                         const char *sort_mark);
void top_append_row(struct buffer *out, const struct top_view *view, const struct top_layout *layout,
                    const struct top_row *row);

/* Two lines, each without its end: what the daemon is and holds, and what it is doing. */
void top_append_totals(struct buffer *out, const struct top_sample *sample);
void top_append_activity(struct buffer *out, const struct top_sample *sample);

/* A msgpack map of every key. */
void top_write_row(struct buffer *out, const struct top_sample *sample, const struct top_row *row);
