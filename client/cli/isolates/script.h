/* A script's text is sent along with its path, since the daemon may not be able to read the file. */
#pragma once

#include "client/cli/base/cli.h"

/* For a module, which the daemon loads itself, it leaves `source` without data. The session is connected. */
int script_read(struct cli *cli, const char *path, struct buffer *source);
