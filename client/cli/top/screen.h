/* The full-screen mode of `top`. screen.c has the loop, screen_keys.c changes this state, and screen_draw.c
 * draws it. All three are built only with ncurses. */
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

    size_t selected, first_shown; /* indices into the view */
    uint64_t selected_id;         /* the row that the selection follows; 0 while it stays at the top */

    /* The filter as it is typed, with commas between its clauses. */
    char filter_text[SCREEN_FILTER_SIZE], saved_filter_text[SCREEN_FILTER_SIZE];
    struct filter saved_filter; /* Escape restores the saved filter and its text */

    struct buffer target;  /* the id or name that is inspected, as a C string */
    struct buffer text;    /* what the pager shows: the inspection or the help, escaped */
    size_t first_line;     /* the pager's scroll position, in screen lines */
    struct buffer warning; /* shown in place of the footer, until the next key */
};

/* `key` is a character, or with `is_function` one of ncurses' KEY_ codes. */
int screen_handle_key(struct top_screen *screen, unsigned key, bool is_function);

/* Rebuilds the view, and keeps the selected row selected. */
int screen_rebuild_view(struct top_screen *screen);

void screen_init_colours(void);
void screen_draw(struct top_screen *screen); /* also clamps the scroll positions */
size_t screen_body_lines(void);

/* Runs `top` on the whole terminal until the user quits or an error occurs, then restores the terminal and
 * sets `*status`. Returns false at once, with nothing changed, if the terminal cannot move its cursor. */
bool top_screen_run(struct cli *cli, struct top_sampler *sampler, struct top_view *view, int *status);
