/* `top` on the whole terminal. */
#pragma once

#include "client/cli/top/view.h"

/* Returns false at once, with nothing changed, if the terminal cannot do it. Otherwise runs until the user
 * quits or it fails, restores the terminal and sets `*status`. */
bool top_screen_run(struct cli *cli, struct top_sampler *sampler, struct top_view *view, int *status);
