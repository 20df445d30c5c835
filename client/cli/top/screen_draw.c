#include "client/cli/top/screen.h"

#include "client/cli/base/clock.h"

#include <curses.h>
#include <inttypes.h>
#include <stdlib.h>

enum { SILENCE_WARNING_US = 2000000, MIN_LINES_FOR_TOTALS = 8 };
enum { PAIR_HEADING = 1, PAIR_BACKLOG, PAIR_FAILED, DEFAULT_BACKGROUND = -1 };

void screen_init_colours(void) {
    const char *no_color = getenv("NO_COLOR");
    if ((no_color && *no_color) || start_color() == ERR || use_default_colors() == ERR)
        return;
    init_pair(PAIR_HEADING, COLOR_CYAN, DEFAULT_BACKGROUND);
    init_pair(PAIR_BACKLOG, COLOR_YELLOW, DEFAULT_BACKGROUND);
    init_pair(PAIR_FAILED, COLOR_RED, DEFAULT_BACKGROUND);
}

/* A short window drops the totals first, and then the footer. */
static int heading_line(void) {
    return LINES >= MIN_LINES_FOR_TOTALS ? SCREEN_HEADER_LINES - 1 : 0;
}

static bool has_footer(const struct top_screen *screen) {
    return LINES > 2 || screen->mode == MODE_PROMPT;
}

size_t screen_body_lines(void) {
    int lines = LINES - heading_line() - 1 - (LINES > 2);
    return lines > 0 ? (size_t)lines : 0;
}

/* Draws as much of `text` as fits on the line. */
static void draw_text(int line, attr_t attributes, const void *text, size_t size) {
    text_width(text, &size, (size_t)COLS);
    attrset(attributes);
    mvhline(line, 0, ' ' | attributes, COLS);
    if (size)
        addnstr(text, (int)size);
}

/* Draws `text`, and empties it for the next line. */
static void draw_line(int line, attr_t attributes, struct buffer *text) {
    draw_text(line, attributes, text->data, text->size);
    buffer_truncate(text, 0);
}

static attr_t row_attributes(const struct top_sample *sample, const struct top_row *row) {
    attr_t weight = row->in_rate || row->out_rate || row->cpu_rate ? A_BOLD : A_NORMAL;
    bool has_failed = strcmp(top_text(sample, row->state), "failed") == 0;
    return weight | COLOR_PAIR(has_failed ? PAIR_FAILED : row->queued ? PAIR_BACKLOG : 0);
}

static void draw_table(struct top_screen *screen, struct buffer *line) {
    const struct top_view *view = screen->view;
    size_t count = top_view_count(view), lines = screen_body_lines();
    if (screen->first_shown + lines <= screen->selected)
        screen->first_shown = screen->selected + 1 - lines;
    if (screen->first_shown + lines > count)
        screen->first_shown = count > lines ? count - lines : 0;
    if (screen->first_shown > screen->selected)
        screen->first_shown = screen->selected;

    struct top_layout layout = top_layout_for((size_t)COLS);
    top_append_headings(line, view, &layout, view->order.descending ? "▾" : "▴");
    draw_line(heading_line(), A_BOLD | COLOR_PAIR(PAIR_HEADING), line);
    for (size_t shown = 0, index = screen->first_shown; shown < lines && index < count; shown++, index++) {
        const struct top_row *row = top_view_row(view, index);
        top_append_row(line, view, &layout, row);
        draw_line(heading_line() + 1 + (int)shown,
                  index == screen->selected ? A_REVERSE : row_attributes(view->sample, row), line);
    }
    if (!count && lines && view->sample->status) {
        buffer_append_text(line, "  Nothing passes the filter. Esc clears it.");
        draw_line(heading_line() + 1, A_DIM, line);
    }
}

/* Wraps `text`. Sets `*shown` to the bytes on the first screen line, and returns the offset of the second. */
static size_t next_line(const uint8_t *text, size_t size, size_t *shown) {
    const uint8_t *end = memchr(text, '\n', size);
    size_t whole = *shown = end ? (size_t)(end - text) : size;
    text_width(text, shown, COLS > 2 ? (size_t)COLS : 2);
    return *shown < whole && *shown ? *shown : whole + (end != NULL);
}

/* Draws the inspection or the help. Returns whether there is more text below the screen. */
static bool draw_pager(struct top_screen *screen) {
    const struct buffer *text = &screen->text;
    size_t total = 0, lines = screen_body_lines() + 1, shown;
    for (size_t at = 0; at < text->size; total++)
        at += next_line(text->data + at, text->size - at, &shown);
    if (screen->first_line + lines > total)
        screen->first_line = total > lines ? total - lines : 0;
    for (size_t at = 0, line = 0; at < text->size && line < screen->first_line + lines; line++) {
        size_t taken = next_line(text->data + at, text->size - at, &shown);
        if (line >= screen->first_line)
            draw_text(heading_line() + (int)(line - screen->first_line), A_NORMAL, text->data + at, shown);
        at += taken;
    }
    return screen->first_line + lines < total;
}

static void append_filter(struct buffer *line, const struct top_screen *screen) {
    buffer_append_text(line, "filter: ");
    utf8_escape(line, screen->filter_text, strlen(screen->filter_text), "");
}

/* Appends what affects how to read the table: a silent daemon, a longer interval, or a filter. */
static void append_notes(struct buffer *line, const struct top_screen *screen) {
    const struct top_sampler *sampler = screen->sampler;
    uint64_t silence = sampler->is_request_pending ? clock_microseconds() - sampler->request_time : 0;
    if (silence >= SILENCE_WARNING_US)
        append_format(line, "The daemon has not answered for %" PRIu64 " s  ", silence / 1000000);
    else if (sampler->effective_interval >= sampler->interval + 500000)
        append_format(line, "sampled every %.0f s  ", (double)sampler->effective_interval / 1e6);
    if (screen->view->filter.count && screen->mode <= MODE_PROMPT)
        append_format(line, "%zu of %zu pass", top_view_count(screen->view),
                      top_row_count(screen->view->sample));
    /* While the prompt is open, its text may not be the filter in force. */
    if (screen->view->filter.count && screen->mode == MODE_TABLE) {
        buffer_append_text(line, " the ");
        append_filter(line, screen);
    }
}

static void draw_totals(const struct top_screen *screen, struct buffer *line) {
    if (screen->view->sample->status) {
        top_append_totals(line, screen->view->sample);
        draw_line(0, A_BOLD, line);
        top_append_activity(line, screen->view->sample);
        draw_line(1, A_NORMAL, line);
    }
    append_notes(line, screen);
    draw_line(2, COLOR_PAIR(PAIR_BACKLOG), line);
}

/* Draws the warning so that it ends on `last_line`, over the table if necessary: its end says what to do. */
static void draw_warning(const struct buffer *warning, int last_line) {
    size_t shown;
    int lines = 0;
    for (size_t at = 0; at < warning->size; lines++)
        at += next_line(warning->data + at, warning->size - at, &shown);
    size_t at = 0;
    for (int line = last_line + 1 > lines ? last_line + 1 - lines : 0; line <= last_line; line++) {
        size_t taken = next_line(warning->data + at, warning->size - at, &shown);
        draw_text(line, A_BOLD | A_REVERSE, warning->data + at, shown);
        at += taken;
    }
}

/* Scrolls a long filter so that its end and the cursor stay visible. */
static void draw_prompt(const struct top_screen *screen, struct buffer *line) {
    append_filter(line, screen);
    size_t start = 0;
    while (start < line->size &&
           ((line->data[start] & 0xc0) == 0x80 ||
            text_width(line->data + start, &(size_t){line->size - start}, SIZE_MAX) >= (size_t)COLS))
        start++;
    draw_text(LINES - 1, A_NORMAL, line->data + start, line->size - start);
}

static void draw_hints(const struct top_screen *screen, bool has_more, struct buffer *line) {
    if (screen->mode == MODE_TABLE)
        buffer_append_text(line, "q quit  ? help  Enter inspect  / filter  < > sort  r reverse");
    else
        buffer_append_text(line, screen->mode == MODE_HELP ? "q back" : "q back  r refresh");
    buffer_append_text(line, has_more ? "  Down for more" : "");
    draw_line(LINES - 1, A_DIM, line);
}

void screen_draw(struct top_screen *screen) {
    scoped_buffer line = {0};
    bool has_more = false, is_prompt = screen->mode == MODE_PROMPT;
    attrset(A_NORMAL);
    erase();
    if (heading_line())
        draw_totals(screen, &line);
    if (screen->mode == MODE_TABLE || is_prompt)
        draw_table(screen, &line);
    else
        has_more = draw_pager(screen);
    if (screen->warning.size)
        draw_warning(&screen->warning, LINES - 1 - is_prompt);
    else if (has_footer(screen) && !is_prompt)
        draw_hints(screen, has_more, &line);
    if (is_prompt)
        draw_prompt(screen, &line);
    curs_set(is_prompt);
    refresh();
}
