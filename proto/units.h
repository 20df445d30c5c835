/* Sizes, durations and counts as people write them: 64MiB, 250ms, 2s, 1000. */
#pragma once

#include "proto/fault.h"

#include <stdint.h>

/* The ending for a regular noun that follows `count`. */
static inline const char *plural(uint64_t count) {
    return count == 1 ? "" : "s";
}

/* These return 0, or ISO_E_INVALID with examples of valid text in the fault. */
int units_parse_size(const char *text, uint64_t *bytes, struct fault *fault);
int units_parse_duration(const char *text, uint64_t *milliseconds, struct fault *fault);
int units_parse_count(const char *text, uint64_t *count, struct fault *fault);
