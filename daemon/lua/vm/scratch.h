/* Buffers that belong to the thread, so that a Lua error leaks nothing and an isolate keeps none. */
#pragma once

#include "proto/buffer.h"

enum scratch { SCRATCH_VALUE, SCRATCH_TEXT, SCRATCH_COUNT };

/* Empties the buffer and gives it. Whoever asks next gets the same one. */
struct buffer *scratch_take(enum scratch which);
