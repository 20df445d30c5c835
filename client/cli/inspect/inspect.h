/* The report of `isoport inspect`, which `top` shows too. */
#pragma once

#include "client/cli/base/cli.h"

/* Appends the text that `isoport inspect` prints for `target`, escaped for a terminal. */
int inspect_describe(struct cli *cli, const char *target, struct buffer *out);
