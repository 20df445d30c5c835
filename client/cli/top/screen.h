/* What the screen of `top` is showing. top_input.c changes it, and top_draw.c draws it. */
#pragma once

#include "client/cli/top/render.h"

enum { SCREEN_HEADER_LINES = 4, SCREEN_FILTER_SIZE = 512 };

enum screen_mode { MODE_TABLE, MODE_PROMPT, MODE_INSPECTION, MODE_HELP };

struct top_screen {
    struct cli *cli;
    struct top_sampler *sampler;
    struct top_view *view;
    enum screen_mode mode;
    bool is_done;

    size_t selected, first_shown; /* among the view's rows */
    uint64_t selected_id;         /* the id that the selection stays with; 0 until the user moves it */

    /* The filter as it is typed, with commas between its clauses. */
    char filter_text[SCREEN_FILTER_SIZE], saved_filter_text[SCREEN_FILTER_SIZE];
    struct filter saved_filter; /* which Escape brings back */

    struct buffer target;  /* of the inspection, as a C string */
    struct buffer text;    /* the inspection or the help, escaped */
    size_t first_line;     /* of those that it takes on the screen */
    struct buffer warning; /* in place of the last line, until the next key */
};

/* top_input.c. `key` is a character, or with `is_function` one of ncurses' KEY_ codes. */
int screen_handle_key(struct top_screen *screen, unsigned key, bool is_function);
int screen_rebuild_view(struct top_screen *screen); /* as top_view_rebuild, and moves the selection along */

/* top_draw.c. Drawing also keeps the scrolling within bounds. */
void screen_init_colours(void);
void screen_draw(struct top_screen *screen);
size_t screen_body_lines(void);

/* Runs `top` on the whole terminal until the user quits or an error occurs, then restores the terminal and
 * sets `*status`. Returns false at once, with nothing changed, if the terminal cannot move its cursor. */
bool top_screen_run(struct cli *cli, struct top_sampler *sampler, struct top_view *view, int *status);
