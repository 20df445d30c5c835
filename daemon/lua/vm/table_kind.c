#include "daemon/lua/vm/table_kind.h"

#include <lauxlib.h>
#include <stdint.h>

/* The address `&keys[kind]` is the kind's mark, and the key of its metatable in the Lua registry. The
 * metatable has the mark both at index 1, which is quick to look up, and as __metatable. */
static char keys[TABLE_LOCAL + 1];

enum table_kind table_kind_of(lua_State *L, int table) {
    if (!lua_getmetatable(L, table))
        return TABLE_UNMARKED;
    lua_rawgeti(L, -1, 1);
    uintptr_t kind = (uintptr_t)lua_touserdata(L, -1) - (uintptr_t)keys;
    lua_pop(L, 2);
    return kind < sizeof keys ? (enum table_kind)kind : TABLE_UNMARKED;
}

void table_kind_set(lua_State *L, int table, enum table_kind kind) {
    table = lua_absindex(L, table);
    if (lua_rawgetp(L, LUA_REGISTRYINDEX, &keys[kind]) == LUA_TNIL) {
        lua_pop(L, 1);
        lua_createtable(L, 1, 1);
        lua_pushlightuserdata(L, &keys[kind]);
        lua_setfield(L, -2, "__metatable");
        lua_pushlightuserdata(L, &keys[kind]);
        lua_rawseti(L, -2, 1);
        lua_pushvalue(L, -1);
        lua_rawsetp(L, LUA_REGISTRYINDEX, &keys[kind]);
    }
    lua_setmetatable(L, table);
}

void table_kind_push_local_mark(lua_State *L) {
    lua_pushlightuserdata(L, &keys[TABLE_LOCAL]);
}

const char *table_kind_push_noun(lua_State *L, int table) {
    luaL_getmetafield(L, table, "__name");
    return lua_pushfstring(L, "a %s", lua_tostring(L, -1));
}

enum table_kind table_kind_as_sent(lua_State *L, int table, lua_Unsigned *length) {
    enum table_kind kind = table_kind_of(L, table);
    *length = lua_rawlen(L, table);
    if (kind == TABLE_MAP || kind == TABLE_LOCAL)
        return kind;
    if (kind == TABLE_UNMARKED && *length == 0)
        return TABLE_MAP;
    bool is_declared = kind == TABLE_ARRAY || kind == TABLE_PAIRS;
    lua_Unsigned count = 0;
    for (lua_pushnil(L); lua_next(L, table); count++) {
        lua_pop(L, 1);
        lua_Integer key = lua_isinteger(L, -1) ? lua_tointeger(L, -1) : 0;
        if (key < 1) {
            if (is_declared)
                return TABLE_UNMARKED;
            lua_pop(L, 1);
            return TABLE_MAP;
        }
        if ((lua_Unsigned)key > *length)
            *length = (lua_Unsigned)key;
    }
    return is_declared ? kind : count == *length ? TABLE_ARRAY : TABLE_MAP;
}

static int null_tostring(lua_State *L) {
    lua_pushliteral(L, "null");
    return 1;
}

/* All light userdata share one metatable, and null is the only one that a script sees. */
void null_push(lua_State *L) {
    lua_pushlightuserdata(L, NULL);
    if (lua_getmetatable(L, -1)) {
        lua_pop(L, 1);
        return;
    }
    luaL_checkstack(L, 2, NULL);
    lua_createtable(L, 0, 2);
    lua_pushcfunction(L, null_tostring);
    lua_setfield(L, -2, "__tostring");
    lua_pushliteral(L, "null");
    lua_setfield(L, -2, "__metatable");
    lua_setmetatable(L, -2);
}
