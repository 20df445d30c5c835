/* Per-thread scratch buffers. A Lua error cannot leak them, and an idle isolate holds none. */
#pragma once

#include "proto/buffer.h"

enum scratch { SCRATCH_VALUE, SCRATCH_TEXT, SCRATCH_COUNT };

/* Empties the buffer and returns it. Its content lasts until this thread next takes the same buffer. */
struct buffer *scratch_take(enum scratch which);
