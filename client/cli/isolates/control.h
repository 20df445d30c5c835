/* What the commands that take an ISOLATE share. */
#pragma once

#include "client/cli/base/arguments.h"

/* Starts a method's params with the isolate's name or id. The caller adds `more` pairs. */
void control_begin_params(struct buffer *params, iso_address address, size_t more);
