/* Marks whether a Lua table is a msgpack array or map, and defines null, which unlike nil can be stored in a
 * table. A table's kind is a metatable without metamethods, which the script's getmetatable hides. */
#pragma once

#include <lua.h>
#include <stdbool.h>

enum table_kind {
    TABLE_UNMARKED,       /* an array if its keys are 1..n with n > 0, and otherwise a map */
    TABLE_RECEIVED_ARRAY, /* as for TABLE_UNMARKED, but it is still an array when empty */
    TABLE_ARRAY,
    TABLE_MAP,
    TABLE_PAIRS, /* a list of {key, value}, for a map with keys that a table would merge, change or refuse */
    TABLE_LOCAL, /* belongs to the runtime, as a future does, and cannot leave its isolate */
};

/* Each needs three free stack slots. */
enum table_kind table_kind_of(lua_State *L, int table);
void table_kind_set(lua_State *L, int table, enum table_kind kind);

/* Returns how the table at the absolute index is sent: TABLE_ARRAY or TABLE_PAIRS, with `*length`, or
 * TABLE_MAP, or TABLE_LOCAL. If a table that is marked as an array has a key that is not a positive integer,
 * it returns TABLE_UNMARKED and leaves that key on the stack. */
enum table_kind table_kind_as_sent(lua_State *L, int table, lua_Unsigned *length);

/* Pushes the mark of TABLE_LOCAL. A metatable needs the mark at index 1, and a __name. */
void table_kind_push_local_mark(lua_State *L);

/* Pushes the name of a TABLE_LOCAL table for an error, such as "a future". */
const char *table_kind_push_noun(lua_State *L, int table);

/* Whether a __metatable field is a kind's mark. The only light userdata that a script has is null. */
static inline bool table_kind_is_mark(lua_State *L, int index) {
    return lua_islightuserdata(L, index) && lua_touserdata(L, index);
}

void null_push(lua_State *L);

static inline bool null_test(lua_State *L, int index) {
    return lua_islightuserdata(L, index) && !lua_touserdata(L, index);
}
