/* What msgpack can say and a bare table cannot: which kind of container it is, and null inside one.
 * A table's kind is a metatable without metamethods, which the sandbox's getmetatable hides. */
#pragma once

#include <lua.h>
#include <stdbool.h>

enum table_kind {
    TABLE_UNMARKED,       /* an array if its keys are 1..n with n > 0, and otherwise a map */
    TABLE_RECEIVED_ARRAY, /* it arrived as an array: the same rule, but n may be 0 */
    TABLE_ARRAY,
    TABLE_MAP,
    TABLE_PAIRS, /* a list of {key, value}, for a map whose keys a table would merge, change or refuse */
    TABLE_LOCAL, /* the runtime's own, such as a future, which cannot leave its isolate */
};

/* Each needs three free stack slots. */
enum table_kind table_kind_of(lua_State *L, int table);
void table_kind_set(lua_State *L, int table, enum table_kind kind);

/* How the table is sent: TABLE_ARRAY, with its length, TABLE_MAP or TABLE_PAIRS; or TABLE_LOCAL.
 * TABLE_UNMARKED for one that iso.array has marked and that has a key that is no position, which is left on
 * the stack. `table` is an absolute index. */
enum table_kind table_kind_as_sent(lua_State *L, int table, lua_Unsigned *length);

/* Pushes what makes a metatable TABLE_LOCAL, as its first element. It needs a __name too. */
void table_kind_push_local_mark(lua_State *L);

/* For a TABLE_LOCAL table: pushes "a future" or the like. */
const char *table_kind_push_noun(lua_State *L, int table);

/* For the value of a __metatable field. The only light userdata that a script has is null. */
static inline bool table_kind_is_mark(lua_State *L, int index) {
    return lua_islightuserdata(L, index) && lua_touserdata(L, index);
}

void null_push(lua_State *L);

static inline bool null_test(lua_State *L, int index) {
    return lua_islightuserdata(L, index) && !lua_touserdata(L, index);
}
