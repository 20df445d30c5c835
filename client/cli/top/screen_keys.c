#include "client/cli/top/screen.h"

#include "client/cli/inspect/inspect.h"

#include <curses.h>
#include <inttypes.h>
#include <limits.h>
#include <wchar.h>

#define CONTROL(letter) ((letter)&0x1f)

/* Maps a KEY_ code above all Unicode characters, so that one switch can handle both. */
#define FUNCTION(code) (0x200000 + (code))

enum { ESCAPE = 0x1b, DELETE = 0x7f };

static const char help[] = "Move\n"
                           "  Up Down j k      A row. The selection then stays with that row\n"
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
                           "  queued           Messages in its mailbox, or a queue's waiting jobs\n"
                           "  memory           An isolate's heap, timers and buffers\n"
                           "A busy row is bold, one with a backlog yellow, and a failed one red.\n";

int screen_rebuild_view(struct top_screen *screen) {
    int status = top_view_rebuild(screen->cli, screen->view);
    size_t count = top_view_count(screen->view);
    for (size_t index = 0; screen->selected_id && index < count; index++)
        if (top_view_row(screen->view, index)->id == screen->selected_id)
            screen->selected = index;
    if (screen->selected >= count)
        screen->selected = count ? count - 1 : 0;
    return status;
}

static int rebuild_and_select_first(struct top_screen *screen) {
    screen->selected = screen->selected_id = 0;
    return screen_rebuild_view(screen);
}

static void warn(struct top_screen *screen, const void *text, size_t size) {
    utf8_escape(&screen->warning, text, size, "");
}

/* Moves `*position` within 0 to `last`. Returns false if `key` is not a movement key. */
static bool move_by_key(unsigned key, size_t *position, size_t last) {
    size_t page = screen_body_lines() ? screen_body_lines() : 1, up = 0, down = 0;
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

static void show_text(struct top_screen *screen, enum screen_mode mode, const void *text, size_t size) {
    screen->first_line = screen->mode == mode ? screen->first_line : 0;
    screen->mode = mode;
    screen->text.size = 0;
    utf8_escape(&screen->text, text, size, "\n");
}

/* The target may be gone by now, so any error but a lost daemon is only shown as a warning. */
static int inspect_target(struct top_screen *screen) {
    struct cli *cli = screen->cli;
    scoped_buffer text = {0};
    if (screen->target.failed)
        return cli_fail_no_memory(cli);
    int status = inspect_describe(cli, (const char *)screen->target.data, &text);
    if (!status)
        show_text(screen, MODE_INSPECTION, text.data, text.size);
    if (!status || status == STATUS_NO_DAEMON)
        return status;
    warn(screen, cli->error.data, cli->error.size);
    cli->error_code = 0;
    buffer_deinit(&cli->error);
    return 0;
}

static int inspect_selected(struct top_screen *screen) {
    if (!top_view_count(screen->view))
        return 0;
    const struct top_row *row = top_view_row(screen->view, screen->selected);
    screen->target.size = 0;
    if (top_row_shows_id(row))
        append_format(&screen->target, "%" PRIu64, row->id);
    else
        buffer_append_text(&screen->target, top_text(screen->view->sample, row->name));
    buffer_append(&screen->target, "", 1);
    return inspect_target(screen);
}

static int handle_pager_key(struct top_screen *screen, unsigned key) {
    if (key == 'r' && screen->mode == MODE_INSPECTION)
        return inspect_target(screen);
    if (key == 'q' || key == ESCAPE || key == '\n' || key == DELETE || key == FUNCTION(KEY_LEFT))
        screen->mode = MODE_TABLE;
    else
        move_by_key(key, &screen->first_line, INT_MAX);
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
    } else if (key < FUNCTION(0) && !utf8_is_control(key) && size + MB_LEN_MAX < SCREEN_FILTER_SIZE) {
        size_t length = wcrtomb(text + size, (wchar_t)key, &(mbstate_t){0});
        size += length == (size_t)-1 ? 0 : length;
    }
    text[size] = '\0';
}

/* Applies the filter after each key, whenever the text so far is a valid filter. */
static int handle_prompt_key(struct top_screen *screen, unsigned key) {
    struct filter filter;
    struct fault fault;
    if (key == ESCAPE) {
        memcpy(screen->filter_text, screen->saved_filter_text, sizeof screen->filter_text);
        screen->view->filter = screen->saved_filter;
        screen->mode = MODE_TABLE;
        return rebuild_and_select_first(screen);
    }
    edit_filter(screen->filter_text, key);
    if (parse_filter(screen->filter_text, &filter, &fault)) {
        if (key == '\n')
            warn(screen, fault.text, strlen(fault.text));
        return 0;
    }
    screen->view->filter = filter;
    screen->mode = key == '\n' ? MODE_TABLE : MODE_PROMPT;
    return rebuild_and_select_first(screen);
}

static void open_prompt(struct top_screen *screen) {
    memcpy(screen->saved_filter_text, screen->filter_text, sizeof screen->saved_filter_text);
    screen->saved_filter = screen->view->filter;
    screen->mode = MODE_PROMPT;
}

/* The table */

static int sort_by(struct top_screen *screen, unsigned key) {
    screen->view->order = (struct sort_order){key, .descending = key >= TOP_MESSAGES};
    return rebuild_and_select_first(screen);
}

static int sort_by_neighbour(struct top_screen *screen, unsigned step) {
    struct top_layout layout = top_layout_for((size_t)COLS);
    unsigned key = screen->view->order.key;
    do
        key = (key + step) % TOP_COLUMNS;
    while (!layout.widths[key]);
    return sort_by(screen, key);
}

static int handle_table_key(struct top_screen *screen, unsigned key) {
    static const char sort_letters[TOP_COLUMNS] = {[TOP_ID] = 'i',  [TOP_NAME] = 'n',   [TOP_MESSAGES] = 's',
                                                   [TOP_CPU] = 'c', [TOP_QUEUED] = 'u', [TOP_MEMORY] = 'm'};
    struct top_view *view = screen->view;
    for (unsigned column = 0; key && column < TOP_COLUMNS; column++)
        if (key == (unsigned char)sort_letters[column])
            return sort_by(screen, column);
    switch (key) {
    case '\n':
        return inspect_selected(screen);
    case '<':
    case FUNCTION(KEY_LEFT):
        return sort_by_neighbour(screen, TOP_COLUMNS - 1);
    case '>':
    case FUNCTION(KEY_RIGHT):
        return sort_by_neighbour(screen, 1);
    case 'r':
        view->order.descending = !view->order.descending;
        return rebuild_and_select_first(screen);
    case ESCAPE:
        screen->filter_text[0] = '\0';
        view->filter.count = 0;
        return rebuild_and_select_first(screen);
    case '/':
        open_prompt(screen);
        return 0;
    case '?':
    case 'h':
    case FUNCTION(KEY_F(1)):
        show_text(screen, MODE_HELP, help, strlen(help));
        return 0;
    case 'q':
        screen->is_done = true;
        return 0;
    default:
        if (top_view_count(view) && move_by_key(key, &screen->selected, top_view_count(view) - 1))
            screen->selected_id = screen->selected ? top_view_row(view, screen->selected)->id : 0;
        return 0;
    }
}

int screen_handle_key(struct top_screen *screen, unsigned key, bool is_function) {
    key = is_function ? FUNCTION(key) : key;
    if (key == FUNCTION(KEY_RESIZE) || key == CONTROL('L')) {
        clearok(curscr, true);
        return 0;
    }
    if (key == '\r' || key == FUNCTION(KEY_ENTER))
        key = '\n';
    if (key == CONTROL('H') || key == FUNCTION(KEY_BACKSPACE))
        key = DELETE;
    screen->warning.size = 0;
    return screen->mode == MODE_TABLE    ? handle_table_key(screen, key)
           : screen->mode == MODE_PROMPT ? handle_prompt_key(screen, key)
                                         : handle_pager_key(screen, key);
}
