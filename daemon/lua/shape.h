/* What msgpack can say and a bare table cannot: which kind of container it is, and null inside one.
 * A table's shape is a metatable without metamethods, which the sandbox's getmetatable hides. */
#pragma once

#include <lua.h>
#include <stdbool.h>

enum shape {
    SHAPE_NONE,     /* an array if its keys are 1..n with n > 0, and otherwise a map */
    SHAPE_RECEIVED, /* it arrived as an array: the same rule, but n may be 0 */
    SHAPE_ARRAY,
    SHAPE_MAP,
    SHAPE_PAIRS, /* a list of {key, value}, for a map whose keys a table would merge, change or refuse */
    SHAPE_LOCAL, /* the runtime's own, such as a future, which cannot leave its isolate */
};

/* Each needs three free stack slots. */
enum shape shape_of(lua_State *L, int table);
void shape_set(lua_State *L, int table, enum shape shape);

/* How the table is sent: SHAPE_ARRAY, with its length, SHAPE_MAP or SHAPE_PAIRS; or SHAPE_LOCAL. SHAPE_NONE
 * for one that iso.array has marked and that has a key that is no position, which is left on the stack.
 * `table` is an absolute index. */
enum shape shape_as_sent(lua_State *L, int table, lua_Unsigned *length);

/* Pushes what makes a metatable SHAPE_LOCAL, as its first element. It needs a __name too. */
void shape_push_local_mark(lua_State *L);

/* For a SHAPE_LOCAL table: pushes "a future" or the like. */
const char *shape_push_noun(lua_State *L, int table);

/* For the value of a __metatable field. The only light userdata that a script has is null. */
static inline bool shape_is_mark(lua_State *L, int index) {
    return lua_islightuserdata(L, index) && lua_touserdata(L, index);
}

void null_push(lua_State *L);

static inline bool null_test(lua_State *L, int index) {
    return lua_islightuserdata(L, index) && !lua_touserdata(L, index);
}
