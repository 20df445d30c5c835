#include "client/cli/top_panel.h"

#include "client/cli/inspect.h"
#include "proto/utf8.h"

#include <curses.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <wchar.h>

#define CONTROL(letter) ((letter)&0x1f)

/* Past every character, so that one switch can take both kinds of key. */
#define FUNCTION(code) (0x200000 + (code))

enum { ESCAPE = 0x1b, DELETE = 0x7f };

static const char help[] = "Move\n"
                           "  Up Down j k      A row. The selection then stays with its isolate or client\n"
                           "  PgUp PgDn        A page\n"
                           "  Home End g G     To the first or the last\n"
                           "  Enter            Inspect what is selected\n"
                           "Sort\n"
                           "  s c u m n i      By messages, cpu, queued, memory, name or id\n"
                           "  Left Right < >   By the next column\n"
                           "  r                Reverse\n"
                           "Filter\n"
                           "  /                Part of a name, or clauses: worker, queued>0, memory>1MiB\n"
                           "                   on id name state messages in out cpu queued memory kind pid\n"
                           "  Esc              Clear it\n"
                           "Columns\n"
                           "  messages/s       Received (in/s) and sent (out/s), since the last sample\n"
                           "  cpu%             Of one core\n"
                           "  queued           Messages in its mailbox\n"
                           "  memory           An isolate's heap, timers and buffers\n"
                           "A busy row is bold, one with a queue yellow, and a failed one red.\n";

int panel_arrange(struct panel *panel) {
    int status = top_view_arrange(panel->session, panel->view);
    size_t count = top_view_count(panel->view);
    for (size_t index = 0; panel->followed && index < count; index++)
        if (top_view_row(panel->view, index)->id == panel->followed)
            panel->selected = index;
    if (panel->selected >= count)
        panel->selected = count ? count - 1 : 0;
    return status;
}

static int arrange_from_the_top(struct panel *panel) {
    panel->selected = panel->followed = 0;
    return panel_arrange(panel);
}

static void warn(struct panel *panel, const void *text, size_t size) {
    utf8_escape(&panel->warning, text, size, "");
}

/* False for a key that does not move. */
static bool move_by_key(unsigned key, size_t *position, size_t last) {
    size_t page = panel_body_lines() ? panel_body_lines() : 1, up = 0, down = 0;
    if (key == FUNCTION(KEY_UP) || key == 'k')
        up = 1;
    else if (key == FUNCTION(KEY_DOWN) || key == 'j')
        down = 1;
    else if (key == FUNCTION(KEY_PPAGE))
        up = page;
    else if (key == FUNCTION(KEY_NPAGE) || key == ' ')
        down = page;
    else if (key == FUNCTION(KEY_HOME) || key == 'g')
        up = SIZE_MAX;
    else if (key == FUNCTION(KEY_END) || key == 'G')
        down = SIZE_MAX;
    *position -= up < *position ? up : *position;
    *position += down < last - *position ? down : last - *position;
    return up || down;
}

/* The inspection and the help */

static void show_text(struct panel *panel, enum panel_mode mode, const void *text, size_t size) {
    panel->first_line = panel->mode == mode ? panel->first_line : 0;
    panel->mode = mode;
    panel->text.size = 0;
    utf8_escape(&panel->text, text, size, "\n");
}

/* What was selected may be gone by now, which is no reason to quit. */
static int inspect_target(struct panel *panel) {
    struct session *session = panel->session;
    scoped_buffer text = {0};
    if (panel->target.failed)
        return session_fail_no_memory(session);
    int status = inspect_describe(session, (const char *)panel->target.data, &text);
    if (!status)
        show_text(panel, MODE_INSPECTION, text.data, text.size);
    if (!status || status == STATUS_NO_DAEMON)
        return status;
    warn(panel, session->error.data, session->error.size);
    session->error_code = 0;
    buffer_deinit(&session->error);
    return 0;
}

static int inspect_selected(struct panel *panel) {
    if (!top_view_count(panel->view))
        return 0;
    const struct top_row *row = top_view_row(panel->view, panel->selected);
    char id[24];
    snprintf(id, sizeof id, "%" PRIu64, row->id);
    const char *target = row->id ? id : top_text(panel->view->sample, row->name);
    panel->target.size = 0;
    buffer_append(&panel->target, target, strlen(target) + 1);
    return inspect_target(panel);
}

static int press_in_text(struct panel *panel, unsigned key) {
    if (key == 'r' && panel->mode == MODE_INSPECTION)
        return inspect_target(panel);
    if (key == 'q' || key == ESCAPE || key == '\n' || key == DELETE || key == FUNCTION(KEY_LEFT))
        panel->mode = MODE_TABLE;
    else
        move_by_key(key, &panel->first_line, INT_MAX);
    return 0;
}

/* The filter */

static int parse_filter(const char *text, struct filter *filter, struct fault *fault) {
    int error = 0;
    filter->count = 0;
    for (size_t size; !error && *(text += strspn(text, ", ")); text += size)
        error = top_filter_add(filter, text, size = strcspn(text, ","), fault);
    return error;
}

static void edit_filter(char *text, unsigned key) {
    size_t size = strlen(text);
    if (key == CONTROL('U')) {
        size = 0;
    } else if (key == DELETE) {
        while (size && (text[--size] & 0xc0) == 0x80) {
        }
    } else if (key < FUNCTION(0) && !utf8_is_control(key) && size + MB_LEN_MAX < PANEL_FILTER_LIMIT) {
        size_t length = wcrtomb(text + size, (wchar_t)key, &(mbstate_t){0});
        size += length == (size_t)-1 ? 0 : length;
    }
    text[size] = '\0';
}

/* The table follows the typing, whenever that makes sense. */
static int press_in_prompt(struct panel *panel, unsigned key) {
    struct filter filter;
    struct fault fault;
    if (key == ESCAPE) {
        memcpy(panel->filter_text, panel->former_text, sizeof panel->filter_text);
        panel->view->filter = panel->former_filter;
        panel->mode = MODE_TABLE;
        return arrange_from_the_top(panel);
    }
    edit_filter(panel->filter_text, key);
    if (parse_filter(panel->filter_text, &filter, &fault)) {
        if (key == '\n')
            warn(panel, fault.text, strlen(fault.text));
        return 0;
    }
    panel->view->filter = filter;
    panel->mode = key == '\n' ? MODE_TABLE : MODE_PROMPT;
    return arrange_from_the_top(panel);
}

static void open_prompt(struct panel *panel) {
    memcpy(panel->former_text, panel->filter_text, sizeof panel->former_text);
    panel->former_filter = panel->view->filter;
    panel->mode = MODE_PROMPT;
}

/* The table */

static int sort_by(struct panel *panel, unsigned key) {
    panel->view->order = (struct sort_order){key, .descending = key >= TOP_MESSAGES};
    return arrange_from_the_top(panel);
}

static int sort_by_neighbour(struct panel *panel, unsigned step) {
    struct top_layout layout = top_layout_for((size_t)COLS);
    unsigned key = panel->view->order.key;
    do
        key = (key + step) % TOP_COLUMNS;
    while (!layout.widths[key]);
    return sort_by(panel, key);
}

static int press_in_table(struct panel *panel, unsigned key) {
    static const char sort_letters[TOP_COLUMNS] = {[TOP_ID] = 'i',  [TOP_NAME] = 'n',   [TOP_MESSAGES] = 's',
                                                   [TOP_CPU] = 'c', [TOP_QUEUED] = 'u', [TOP_MEMORY] = 'm'};
    struct top_view *view = panel->view;
    for (unsigned column = 0; key && column < TOP_COLUMNS; column++)
        if (key == (unsigned char)sort_letters[column])
            return sort_by(panel, column);
    switch (key) {
    case '\n':
        return inspect_selected(panel);
    case '<':
    case FUNCTION(KEY_LEFT):
        return sort_by_neighbour(panel, TOP_COLUMNS - 1);
    case '>':
    case FUNCTION(KEY_RIGHT):
        return sort_by_neighbour(panel, 1);
    case 'r':
        view->order.descending = !view->order.descending;
        return arrange_from_the_top(panel);
    case ESCAPE:
        panel->filter_text[0] = '\0';
        view->filter.count = 0;
        return arrange_from_the_top(panel);
    case '/':
        open_prompt(panel);
        return 0;
    case '?':
    case 'h':
    case FUNCTION(KEY_F(1)):
        show_text(panel, MODE_HELP, help, strlen(help));
        return 0;
    case 'q':
        panel->is_done = true;
        return 0;
    default:
        if (top_view_count(view) && move_by_key(key, &panel->selected, top_view_count(view) - 1))
            panel->followed = panel->selected ? top_view_row(view, panel->selected)->id : 0;
        return 0;
    }
}

int panel_press(struct panel *panel, unsigned key, bool is_function) {
    key = is_function ? FUNCTION(key) : key;
    if (key == FUNCTION(KEY_RESIZE) || key == CONTROL('L')) {
        clearok(curscr, true);
        return 0;
    }
    if (key == '\r' || key == FUNCTION(KEY_ENTER))
        key = '\n';
    if (key == CONTROL('H') || key == FUNCTION(KEY_BACKSPACE))
        key = DELETE;
    panel->warning.size = 0;
    return panel->mode == MODE_TABLE    ? press_in_table(panel, key)
           : panel->mode == MODE_PROMPT ? press_in_prompt(panel, key)
                                        : press_in_text(panel, key);
}
