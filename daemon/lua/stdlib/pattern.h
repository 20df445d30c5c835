/* Lua 5.4's patterns, with a checkpoint at every step, so that one that backtracks for years can be killed.
 * As in Lua, a pattern is read as it is matched: a fault in it is raised only if a match gets that far. */
#pragma once

#include <lua.h>
#include <stddef.h>

enum { MAX_CAPTURES = 32 };
enum { CAPTURE_OPEN = -1, CAPTURE_POSITION = -2 };

struct capture {
    const char *start;
    ptrdiff_t size; /* or one of the two above */
};

/* Both texts are Lua strings, so a NUL follows each. */
struct matcher {
    lua_State *L;
    const char *subject, *subject_end;
    const char *pattern, *pattern_end; /* without the anchor, which is the caller's business */
    int capture_count;
    struct capture captures[MAX_CAPTURES];
};

/* Where the match that starts at `at` ends, or NULL if there is none. */
const char *pattern_match(struct matcher *matcher, const char *at) __attribute__((nonnull));

/* Where the first match from `*at` on ends, with `*at` moved to its start; or NULL. */
const char *pattern_search(struct matcher *matcher, const char **at);
