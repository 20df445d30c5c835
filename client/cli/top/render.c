#include "client/cli/top/render.h"

#include "proto/units.h"
#include "proto/writer.h"

#include <inttypes.h>

/* A width includes the leading space and room for the sort arrow. The name gets any spare width. */
static const struct {
    const char *heading;
    size_t width;
} columns[TOP_COLUMNS] = {
    [TOP_ID] = {"id", 7},          [TOP_NAME] = {"name", 12},
    [TOP_STATE] = {"state", 9},    [TOP_MESSAGES] = {"messages/s", 12},
    [TOP_IN] = {"in/s", 9},        [TOP_OUT] = {"out/s", 9},
    [TOP_CPU] = {"cpu%", 7},       [TOP_QUEUED] = {"queued", 8},
    [TOP_MEMORY] = {"memory", 10},
};

enum { PREFERRED_NAME_WIDTH = 24, MAX_NAME_WIDTH = 64 };

static void append_size(struct buffer *out, uint64_t bytes) {
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;
    double size = (double)bytes / 1024;
    for (; size >= 999.95 && unit < 3; unit++)
        size /= 1024;
    append_format(out, "%.1f %s", size, units[unit]);
}

static void append_rate(struct buffer *out, uint64_t tenths) {
    if (tenths && tenths < 100)
        append_format(out, "%.1f", (double)tenths / 10);
    else
        append_format(out, "%" PRIu64, (tenths + 5) / 10);
}

static void append_cell(struct buffer *out, struct cell cell, unsigned key) {
    if (cell.type == CELL_NIL)
        buffer_append_text(out, "-");
    else if (cell.type == CELL_TEXT)
        utf8_escape(out, cell.text, strlen(cell.text), "");
    else if (top_is_in_tenths(key))
        append_rate(out, cell.number);
    else if (key == TOP_MEMORY)
        append_size(out, cell.number);
    else
        append_format(out, "%" PRIu64, cell.number);
}

struct top_layout top_layout_for(size_t width) {
    static const unsigned drop_order[] = {TOP_OUT, TOP_IN,     TOP_STATE, TOP_MEMORY,
                                          TOP_ID,  TOP_QUEUED, TOP_CPU};
    struct top_layout layout = {0};
    size_t total = 0;
    for (unsigned key = 0; key < TOP_COLUMNS; key++)
        total += layout.widths[key] = columns[key].width;
    for (size_t index = 0; index < sizeof drop_order / sizeof *drop_order; index++) {
        /* in/s and out/s are dropped together, and before the name gets less than its preferred width. */
        unsigned key = drop_order[index];
        bool is_dropped = key == TOP_OUT  ? total - columns[TOP_NAME].width + PREFERRED_NAME_WIDTH > width
                          : key == TOP_IN ? !layout.widths[TOP_OUT]
                                          : total > width;
        total -= is_dropped ? layout.widths[key] : 0;
        layout.widths[key] = is_dropped ? 0 : layout.widths[key];
    }
    size_t name = layout.widths[TOP_NAME] + (width > total ? width - total : 0);
    layout.widths[TOP_NAME] = name < MAX_NAME_WIDTH ? name : MAX_NAME_WIDTH;
    return layout;
}

static void append_spaces(struct buffer *out, size_t count) {
    while (count--)
        buffer_append(out, " ", 1);
}

/* Pads a cell to its column. Text that is too long is truncated. A number is not: it pushes the rest
 * along. */
static void append_column(struct buffer *out, const struct buffer *cell, unsigned key,
                          const struct top_layout *layout) {
    size_t width = layout->widths[key];
    bool is_text = top_keys[key].type == KEY_TEXT;
    size_t size = cell->size, room = width - (key == TOP_NAME ? 2 : 1);
    size_t used = text_width(cell->data, &size, is_text && !layout->never_truncates ? room : SIZE_MAX);
    bool is_cut = size < cell->size;
    if (is_cut)
        used = text_width(cell->data, &size, room - 1) + 1;
    size_t padding = used < room ? room - used : 0;
    append_spaces(out, width - room + (is_text ? 0 : padding));
    buffer_append(out, cell->data, size);
    buffer_append_text(out, is_cut ? "…" : "");
    append_spaces(out, is_text ? padding : 0);
    out->failed |= cell->failed;
}

void top_append_headings(struct buffer *out, const struct top_view *view, const struct top_layout *layout,
                         const char *sort_mark) {
    for (unsigned key = 0; key < TOP_COLUMNS; key++) {
        const char *mark = key == view->order.key ? sort_mark : "";
        bool is_text = top_keys[key].type == KEY_TEXT;
        scoped_buffer cell = {0};
        append_format(&cell, "%s%s%s", is_text ? "" : mark, columns[key].heading, is_text ? mark : "");
        if (layout->widths[key])
            append_column(out, &cell, key, layout);
    }
}

void top_append_row(struct buffer *out, const struct top_view *view, const struct top_layout *layout,
                    const struct top_row *row) {
    for (unsigned key = 0; key < TOP_COLUMNS; key++) {
        scoped_buffer cell = {0};
        append_cell(&cell, top_cell(view->sample, row, key), key);
        if (key == TOP_NAME && row->kind == TOP_CLIENT)
            append_format(&cell, " (pid %" PRIu32 ")", row->pid);
        else if (key == TOP_NAME && row->kind == TOP_QUEUE)
            buffer_append_text(&cell, " (queue)");
        if (layout->widths[key])
            append_column(out, &cell, key, layout);
    }
}

static uint64_t total_of(const struct top_sample *sample, const char *key) {
    return map_get(message_reader(sample->status), key).uint;
}

static void append_count(struct buffer *out, uint64_t count, const char *noun) {
    append_format(out, "  %" PRIu64 " %s%s", count, noun, plural(count));
}

void top_append_totals(struct buffer *out, const struct top_sample *sample) {
    uint64_t seconds = total_of(sample, "uptime_ms") / 1000, minutes = seconds / 60, hours = minutes / 60;
    buffer_append_text(out, "isoport  up ");
    if (hours >= 24)
        append_format(out, "%" PRIu64 "d ", hours / 24);
    append_format(out, "%" PRIu64 ":%02" PRIu64 ":%02" PRIu64, hours % 24, minutes % 60, seconds % 60);
    append_count(out, total_of(sample, "isolates"), "isolate");
    append_count(out, total_of(sample, "clients"), "client");
    append_count(out, total_of(sample, "ports"), "port");
    buffer_append_text(out, "  ");
    append_size(out, total_of(sample, "memory"));
    if (sample->lacks_queues)
        buffer_append_text(out, "  queues unavailable");
}

void top_append_activity(struct buffer *out, const struct top_sample *sample) {
    const struct cell nil = {0};
    append_cell(out, sample->has_rates ? cell_number(sample->in_rate) : nil, TOP_IN);
    buffer_append_text(out, " messages/s  ");
    append_cell(out, sample->has_rates ? cell_number(sample->cpu_rate) : nil, TOP_CPU);
    append_format(out, "%% cpu  %" PRIu64 " queued  %" PRIu64 " refused", sample->queued,
                  total_of(sample, "refused"));
    append_count(out, total_of(sample, "dead_letters"), "dead letter");
    append_count(out, total_of(sample, "workers"), "worker");
    uint32_t stuck = map_get(message_reader(sample->status), "stuck").size;
    if (stuck)
        append_format(out, " (%" PRIu32 " stuck)", stuck);
}

void top_write_row(struct buffer *out, const struct top_sample *sample, const struct top_row *row) {
    write_map(out, TOP_KEYS);
    for (unsigned key = 0; key < TOP_KEYS; key++) {
        struct cell cell = top_cell(sample, row, key);
        write_text(out, top_keys[key].name);
        if (cell.type != CELL_NUMBER)
            write_text(out, cell.text);
        else if (top_is_in_tenths(key))
            write_float(out, (double)cell.number / 10);
        else
            write_uint(out, cell.number);
    }
}
