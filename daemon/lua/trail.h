/* The way from the root of a value to the part that is being copied, kept on the C stack. It finds cycles,
 * and lets an error say where. The root's trail is NULL. */
#pragma once

#include <lua.h>

enum trail_step { TRAIL_FIELD, TRAIL_KEY, TRAIL_ELEMENT, TRAIL_METATABLE, TRAIL_UPVALUE };

struct trail {
    const struct trail *parent;
    const void *table; /* that the step goes into; NULL for a step by which a cycle may close */
    enum trail_step step;
    union {
        int key;              /* TRAIL_FIELD: where its key is on the stack */
        lua_Integer position; /* TRAIL_ELEMENT */
        const char *name;     /* TRAIL_UPVALUE */
    };
};

/* "a cycle" or "nested more than 30 deep" if `table` may not stand at the end of the trail; else NULL. */
const char *trail_forbids(const struct trail *trail, const void *table);

/* `items[2].name`, or `helper -> config.path`. A long one loses its middle. */
struct trail_text {
    char text[320];
};
struct trail_text trail_text(lua_State *L, const struct trail *trail);
