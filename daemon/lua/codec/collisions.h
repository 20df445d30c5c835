/* Lua hashes numbers without a seed, so a sender can choose keys that all share one chain, and a table of a
 * megabyte would take its receiver minutes to build. */
#pragma once

#include "proto/reader.h"

enum {
    COLLISIONS_HARMLESS_PAIRS = 256, /* a map of up to so many need not be looked at */
    COLLISIONS_MAX_PER_MESSAGE = 1 << 24,
};

/* How many times a key of the map would pass another on its chain. `reader` is at the first key. */
uint64_t collisions_count(struct reader reader, uint32_t pairs);
