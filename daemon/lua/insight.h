/* Where a script is, for `inspect` and the log. It may be asked inside a hook or at the memory limit, so it
 * allocates nothing in the Lua state. */
#pragma once

#include "daemon/isolate/introspection.h"

#include <lua.h>

extern const struct introspection lua_insight;

/* A line of a script's file, which outlives the function that it was in. */
struct site {
    const char *file; /* the group's; NULL if it is not known */
    int line;
};

/* Where the script called the running C function from. */
struct site insight_calling_site(lua_State *L);

/* Nothing else refers to a parked event that has no message, so a weak table does. */
void insight_note_parking(lua_State *L);
