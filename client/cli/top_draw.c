#include "client/cli/top_panel.h"

#include "client/cli/clock.h"
#include "client/cli/table.h"
#include "proto/utf8.h"

#include <curses.h>
#include <inttypes.h>
#include <stdlib.h>

enum { SILENCE_WORTH_TELLING = 2000000, ROOMY_LINES = 8 };
enum { PAIR_HEADING = 1, PAIR_BACKLOG, PAIR_FAILED, OWN_BACKGROUND = -1 };

void panel_choose_colours(void) {
    const char *refusal = getenv("NO_COLOR");
    if ((refusal && *refusal) || start_color() == ERR || use_default_colors() == ERR)
        return;
    init_pair(PAIR_HEADING, COLOR_CYAN, OWN_BACKGROUND);
    init_pair(PAIR_BACKLOG, COLOR_YELLOW, OWN_BACKGROUND);
    init_pair(PAIR_FAILED, COLOR_RED, OWN_BACKGROUND);
}

/* A low window gives up the totals first, and then the last line. */
static int heading_line(void) {
    return LINES >= ROOMY_LINES ? PANEL_TOP_LINES - 1 : 0;
}

static bool has_last_line(const struct panel *panel) {
    return LINES > 2 || panel->mode == MODE_PROMPT;
}

size_t panel_body_lines(void) {
    int lines = LINES - heading_line() - 1 - (LINES > 2);
    return lines > 0 ? (size_t)lines : 0;
}

/* Draws as much as fits on the line, and gives how many bytes that was. */
static size_t draw_text(int line, attr_t look, const void *text, size_t size) {
    table_fit(text, &size, (size_t)COLS);
    attrset(look);
    mvhline(line, 0, ' ' | look, COLS);
    if (size)
        addnstr(text, (int)size);
    return size;
}

/* Empties the buffer, for the next line. */
static void draw_line(int line, attr_t look, struct buffer *text) {
    draw_text(line, look, text->data, text->size);
    buffer_truncate(text, 0);
}

static attr_t look_of(const struct top_sample *sample, const struct top_row *row) {
    attr_t weight = row->in_rate || row->out_rate || row->cpu_rate ? A_BOLD : A_NORMAL;
    bool has_failed = strcmp(top_text(sample, row->state), "failed") == 0;
    return weight | COLOR_PAIR(has_failed ? PAIR_FAILED : row->queued ? PAIR_BACKLOG : 0);
}

static void draw_table(struct panel *panel, struct buffer *line) {
    const struct top_view *view = panel->view;
    size_t count = top_view_count(view), lines = panel_body_lines();
    if (panel->first_shown + lines <= panel->selected)
        panel->first_shown = panel->selected + 1 - lines;
    if (panel->first_shown + lines > count)
        panel->first_shown = count > lines ? count - lines : 0;
    if (panel->first_shown > panel->selected)
        panel->first_shown = panel->selected;

    struct top_layout layout = top_layout_for((size_t)COLS);
    top_append_headings(line, view, &layout, view->order.descending ? "▾" : "▴");
    draw_line(heading_line(), A_BOLD | COLOR_PAIR(PAIR_HEADING), line);
    for (size_t shown = 0, index = panel->first_shown; shown < lines && index < count; shown++, index++) {
        const struct top_row *row = top_view_row(view, index);
        top_append_row(line, view, &layout, row);
        draw_line(heading_line() + 1 + (int)shown,
                  index == panel->selected ? A_REVERSE : look_of(view->sample, row), line);
    }
    if (!count && lines && view->sample->status) {
        buffer_append_text(line, "  Nothing passes the filter. Esc clears it.");
        draw_line(heading_line() + 1, A_DIM, line);
    }
}

/* How much of the text goes on the next line of the screen. A long line is wrapped, not cut. */
static size_t next_line(const uint8_t *text, size_t size, size_t *shown) {
    const uint8_t *end = memchr(text, '\n', size);
    size_t whole = *shown = end ? (size_t)(end - text) : size;
    table_fit(text, shown, COLS > 2 ? (size_t)COLS : 2);
    return *shown < whole && *shown ? *shown : whole + (end != NULL);
}

/* Gives whether more of it follows. */
static bool draw_page(struct panel *panel) {
    const struct buffer *text = &panel->text;
    size_t total = 0, lines = panel_body_lines() + 1, shown;
    for (size_t at = 0; at < text->size; total++)
        at += next_line(text->data + at, text->size - at, &shown);
    if (panel->first_line + lines > total)
        panel->first_line = total > lines ? total - lines : 0;
    for (size_t at = 0, line = 0; at < text->size && line < panel->first_line + lines; line++) {
        size_t taken = next_line(text->data + at, text->size - at, &shown);
        if (line >= panel->first_line)
            draw_text(heading_line() + (int)(line - panel->first_line), A_NORMAL, text->data + at, shown);
        at += taken;
    }
    return panel->first_line + lines < total;
}

static void append_filter(struct buffer *line, const struct panel *panel) {
    buffer_append_text(line, "filter: ");
    utf8_escape(line, panel->filter_text, strlen(panel->filter_text), "");
}

/* What qualifies the table: a daemon that is silent, a filter, a slower pace. */
static void append_remarks(struct buffer *line, const struct panel *panel) {
    const struct top_sampler *sampler = panel->sampler;
    uint64_t silence = sampler->is_asking ? clock_microseconds() - sampler->asked : 0;
    char remark[96] = "";
    if (silence >= SILENCE_WORTH_TELLING)
        snprintf(remark, sizeof remark, "The daemon has not answered for %" PRIu64 " s  ", silence / 1000000);
    else if (sampler->pace >= sampler->interval + 500000)
        snprintf(remark, sizeof remark, "sampled every %.0f s  ", (double)sampler->pace / 1e6);
    buffer_append_text(line, remark);
    if (panel->view->filter.count && panel->mode <= MODE_PROMPT) {
        snprintf(remark, sizeof remark, "%zu of %zu pass", top_view_count(panel->view),
                 top_row_count(panel->view->sample));
        buffer_append_text(line, remark);
    }
    /* What is being typed may not be in force yet. */
    if (panel->view->filter.count && panel->mode == MODE_TABLE) {
        buffer_append_text(line, " the ");
        append_filter(line, panel);
    }
}

static void draw_totals(const struct panel *panel, struct buffer *line) {
    if (panel->view->sample->status) {
        top_append_holdings(line, panel->view->sample);
        draw_line(0, A_BOLD, line);
        top_append_activity(line, panel->view->sample);
        draw_line(1, A_NORMAL, line);
    }
    append_remarks(line, panel);
    draw_line(2, COLOR_PAIR(PAIR_BACKLOG), line);
}

/* It runs upwards over the table, since the end of a sentence tells what to do. */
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

/* The end of a long filter stays in sight, with the cursor after it. */
static void draw_prompt(const struct panel *panel, struct buffer *line) {
    append_filter(line, panel);
    size_t start = 0;
    while (start < line->size &&
           ((line->data[start] & 0xc0) == 0x80 ||
            table_fit(line->data + start, &(size_t){line->size - start}, SIZE_MAX) >= (size_t)COLS))
        start++;
    draw_text(LINES - 1, A_NORMAL, line->data + start, line->size - start);
}

static void draw_hints(const struct panel *panel, bool has_more, struct buffer *line) {
    if (panel->mode == MODE_TABLE)
        buffer_append_text(line, "q quit  ? help  Enter inspect  / filter  < > sort  r reverse");
    else
        buffer_append_text(line, panel->mode == MODE_HELP ? "q back" : "q back  r refresh");
    buffer_append_text(line, has_more ? "  Down for more" : "");
    draw_line(LINES - 1, A_DIM, line);
}

void panel_draw(struct panel *panel) {
    scoped_buffer line = {0};
    bool has_more = false, is_prompt = panel->mode == MODE_PROMPT;
    attrset(A_NORMAL);
    erase();
    if (heading_line())
        draw_totals(panel, &line);
    if (panel->mode == MODE_TABLE || is_prompt)
        draw_table(panel, &line);
    else
        has_more = draw_page(panel);
    if (panel->warning.size)
        draw_warning(&panel->warning, LINES - 1 - is_prompt);
    else if (has_last_line(panel) && !is_prompt)
        draw_hints(panel, has_more, &line);
    if (is_prompt)
        draw_prompt(panel, &line);
    curs_set(is_prompt);
    refresh();
}
