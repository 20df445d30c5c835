/* Lua 5.4's patterns, with a checkpoint at every step, so that runaway backtracking can be killed. As in Lua,
 * a pattern is parsed while it is matched, so an error in it is raised only if a match gets that far. */
#pragma once

#include <lua.h>
#include <stddef.h>

enum { MAX_CAPTURES = 32 };
enum { CAPTURE_OPEN = -1, CAPTURE_POSITION = -2 };

struct capture {
    const char *start;
    ptrdiff_t size; /* or CAPTURE_OPEN or CAPTURE_POSITION */
};

/* Both texts are Lua strings, so a NUL follows each. */
struct matcher {
    lua_State *L;
    const char *subject, *subject_end;
    const char *pattern, *pattern_end; /* without a leading ^, which the caller handles */
    int capture_count;
    struct capture captures[MAX_CAPTURES];
};

/* Returns the end of the match that starts at `at`, or NULL if there is none. */
const char *pattern_match(struct matcher *matcher, const char *at) __attribute__((nonnull));

/* Finds the first match at or after `*at`. Moves `*at` to its start and returns its end, or returns NULL. */
const char *pattern_search(struct matcher *matcher, const char **at);
