/* The path from the root of a value to the part that is being copied, as a list on the C stack. It serves to
 * find cycles, and to say in an error where the problem is. The root's path is NULL. */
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
    const void *table; /* the table that this step looks into; NULL if a cycle may pass through this step */
    enum value_path_step step;
    union {
        int key;              /* STEP_INTO_FIELD: the key's stack index */
        lua_Integer position; /* STEP_INTO_ELEMENT */
        const char *name;     /* STEP_INTO_UPVALUE */
    };
};

/* Returns NULL if `table` may appear at the end of the path, and otherwise the problem, such as "a cycle". */
const char *value_path_check(const struct value_path *path, const void *table);

/* Formats a path, such as `items[2].name` or `helper -> config.path`. A long path loses its middle. */
struct value_path_text {
    char text[320];
};
struct value_path_text value_path_text(lua_State *L, const struct value_path *path);
