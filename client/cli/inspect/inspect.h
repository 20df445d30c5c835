#pragma once

#include "client/cli/base/cli.h"

/* Appends what `isoport inspect` prints for `target`: lines that are fit for a terminal. */
int inspect_describe(struct cli *cli, const char *target, struct buffer *out);
