/* Glob patterns in which `*` matches any run of characters, and no other character is special. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Access rules and exports use GLOB_STAR_EXCLUDES_AT, so that `*` does not cover NAME@NODE. */
enum glob_mode { GLOB_STAR_MATCHES_ALL, GLOB_STAR_EXCLUDES_AT };

/* Returns true if `pattern` matches all `size` bytes of `text`. */
bool glob_match(const char *pattern, const char *text, size_t size, enum glob_mode mode);

/* Returns true if some text matches both patterns, with GLOB_STAR_MATCHES_ALL. */
bool glob_overlaps(const char *first, const char *second);

/* Whether the character `at` of `word` would be a wildcard in MQTT or NATS. Those are wildcards only as a
 * whole level, so `c++` and `c#` have none. */
static inline bool is_foreign_wildcard(const char *word, const char *at) {
    return (*at == '#' || *at == '+' || *at == '>') && (at == word || at[-1] == '/' || at[-1] == '.') &&
           (!at[1] || at[1] == '/' || at[1] == '.');
}
