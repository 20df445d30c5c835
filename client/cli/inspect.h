#pragma once

#include "client/cli/session.h"

/* Appends what `isoport inspect` prints for `target`: lines that are fit for a terminal. */
int inspect_describe(struct session *session, const char *target, struct buffer *text);
