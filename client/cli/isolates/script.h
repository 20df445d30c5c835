/* Reads a script, whose text is sent along with its path because the daemon may have no access to the
 * file. */
#pragma once

#include "client/cli/base/cli.h"

/* Leaves `source->data` NULL for a native module, which the daemon loads itself. `cli` must be connected. */
int script_read(struct cli *cli, const char *path, struct buffer *source);
