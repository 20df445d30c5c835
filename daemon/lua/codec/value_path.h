/* The way from the root of a value to the part that is being copied, kept on the C stack. It finds cycles,
 * and lets an error say where. The root's path is NULL. */
#pragma once

#include <lua.h>

enum value_path_step {
    STEP_INTO_FIELD,
    STEP_INTO_KEY,
    STEP_INTO_ELEMENT,
    STEP_INTO_METATABLE,
    STEP_INTO_UPVALUE
};

struct value_path {
    const struct value_path *parent;
    const void *table; /* that the step goes into; NULL for a step by which a cycle may close */
    enum value_path_step step;
    union {
        int key;              /* STEP_INTO_FIELD: where its key is on the stack */
        lua_Integer position; /* STEP_INTO_ELEMENT */
        const char *name;     /* STEP_INTO_UPVALUE */
    };
};

/* "a cycle" or "nested more than 30 deep" if `table` may not stand at the end of the path; else NULL. */
const char *value_path_check(const struct value_path *path, const void *table);

/* `items[2].name`, or `helper -> config.path`. A long one loses its middle. */
struct value_path_text {
    char text[320];
};
struct value_path_text value_path_text(lua_State *L, const struct value_path *path);
