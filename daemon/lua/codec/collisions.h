/* Detects hash flooding. Lua hashes numbers without a seed, so a sender can choose keys that all fall in one
 * hash chain, and a map of a megabyte would take its receiver minutes to decode. */
#pragma once

#include "proto/reader.h"

enum {
    COLLISIONS_HARMLESS_PAIRS = 256, /* a map with at most this many pairs is not checked */
    COLLISIONS_MAX_PER_MESSAGE = 1 << 24,
};

/* Counts the pairs of the map's keys that would share a hash chain. `reader` is at the first key. */
uint64_t collisions_count(struct reader reader, uint32_t pairs);
