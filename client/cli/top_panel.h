/* What the screen of `top` is showing. top_input.c changes it, and top_draw.c draws it. */
#pragma once

#include "client/cli/top_text.h"

enum { PANEL_TOP_LINES = 4, PANEL_FILTER_LIMIT = 512 };

enum panel_mode { MODE_TABLE, MODE_PROMPT, MODE_INSPECTION, MODE_HELP };

struct panel {
    struct session *session;
    struct top_sampler *sampler;
    struct top_view *view;
    enum panel_mode mode;
    bool is_done;

    size_t selected, first_shown; /* among the view's rows */
    uint64_t followed;            /* the id that the selection stays with; 0 until the user moves it */

    /* The filter as it is typed, with commas between its clauses. */
    char filter_text[PANEL_FILTER_LIMIT], former_text[PANEL_FILTER_LIMIT];
    struct filter former_filter; /* which Escape brings back */

    struct buffer target;  /* of the inspection, as a C string */
    struct buffer text;    /* the inspection or the help, escaped */
    size_t first_line;     /* of those that it takes on the screen */
    struct buffer warning; /* in place of the last line, until the next key */
};

/* top_input.c. `key` is a character, or with `is_function` one of ncurses' KEY_ codes. */
int panel_press(struct panel *panel, unsigned key, bool is_function);
int panel_arrange(struct panel *panel); /* as top_view_arrange, and moves the selection along */

/* top_draw.c. Drawing also keeps the scrolling within bounds. */
void panel_choose_colours(void);
void panel_draw(struct panel *panel);
size_t panel_body_lines(void);
