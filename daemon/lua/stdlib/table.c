/* Interruptible versions of the `table` functions that loop over a range of the script's choosing. */
#include "daemon/lua/stdlib/library.h"
#include "daemon/lua/vm/script.h"

#include <limits.h>
#include <lualib.h>

static __attribute__((cold)) void expect_metamethods(lua_State *L, int argument, unsigned uses) {
    static const char *const metamethods[] = {"__index", "__newindex", "__len"};
    for (unsigned use = 0; use < sizeof metamethods / sizeof *metamethods; use++) {
        if (!(uses & 1U << use))
            continue;
        if (luaL_getmetafield(L, argument, metamethods[use]) == LUA_TNIL)
            luaL_typeerror(L, argument, "table");
        lua_pop(L, 1);
    }
}

lua_Integer library_expect_list(lua_State *L, int argument, unsigned uses) {
    if (!lua_istable(L, argument))
        expect_metamethods(L, argument, uses);
    else if (uses & LIST_LENGTH && !lua_getmetatable(L, argument))
        return (lua_Integer)lua_rawlen(L, argument);
    else if (uses & LIST_LENGTH)
        lua_pop(L, 1);
    return uses & LIST_LENGTH ? luaL_len(L, argument) : 0;
}

static inline void copy_element(lua_State *L, lua_Integer from, int destination, lua_Integer to) {
    script_checkpoint(L);
    lua_geti(L, 1, from);
    lua_seti(L, destination, to);
}

static int insert_elements(lua_State *L) {
    lua_Integer end = luaL_intop(+, library_expect_list(L, 1, LIST_ALL), 1), position = end;
    int count = lua_gettop(L);
    if (count == 3) {
        position = luaL_checkinteger(L, 2);
        luaL_argcheck(L, (lua_Unsigned)position - 1 < (lua_Unsigned)end, 2, "position out of bounds");
        for (; end > position; end--)
            copy_element(L, end - 1, 1, end);
    } else if (count != 2) {
        return luaL_error(L, "wrong number of arguments to 'insert'");
    }
    lua_seti(L, 1, position);
    return 0;
}

static int remove_elements(lua_State *L) {
    lua_Integer length = library_expect_list(L, 1, LIST_ALL), position = luaL_optinteger(L, 2, length);
    luaL_argcheck(L, position == length || (lua_Unsigned)position - 1 <= (lua_Unsigned)length, 2,
                  "position out of bounds");
    lua_geti(L, 1, position);
    for (; position < length; position++)
        copy_element(L, position + 1, 1, position);
    lua_pushnil(L);
    lua_seti(L, 1, position);
    return 1;
}

static int move_elements(lua_State *L) {
    lua_Integer first = luaL_checkinteger(L, 2), last = luaL_checkinteger(L, 3), to = luaL_checkinteger(L, 4);
    int destination = lua_isnoneornil(L, 5) ? 1 : 5;
    library_expect_list(L, 1, LIST_READ);
    library_expect_list(L, destination, LIST_WRITE);
    if (first <= last) {
        luaL_argcheck(L, first > 0 || last < LUA_MAXINTEGER + first, 3, "too many elements to move");
        lua_Integer span = last - first;
        luaL_argcheck(L, to <= LUA_MAXINTEGER - span, 4, "destination wrap around");
        bool overlaps = to > first && to <= last && lua_compare(L, 1, destination, LUA_OPEQ);
        for (lua_Integer done = 0; done <= span; done++) {
            lua_Integer offset = overlaps ? span - done : done;
            copy_element(L, first + offset, destination, to + offset);
        }
    }
    lua_pushvalue(L, destination);
    return 1;
}

static int concat_elements(lua_State *L) {
    lua_Integer length = library_expect_list(L, 1, LIST_READ | LIST_LENGTH);
    size_t separator_size;
    const char *separator = luaL_optlstring(L, 2, "", &separator_size);
    lua_Integer position = luaL_optinteger(L, 3, 1), last = luaL_optinteger(L, 4, length);
    luaL_Buffer text;
    luaL_buffinit(L, &text);
    for (; position <= last; position++) {
        script_checkpoint(L);
        int type = lua_geti(L, 1, position);
        if (type != LUA_TSTRING && type != LUA_TNUMBER)
            return luaL_error(L, "invalid value (%s) at index %I in table for 'concat'",
                              lua_typename(L, type), position);
        luaL_addvalue(&text);
        if (position == last)
            break;
        luaL_addlstring(&text, separator, separator_size);
    }
    luaL_pushresult(&text);
    return 1;
}

static int unpack_elements(lua_State *L) {
    lua_Integer first = luaL_optinteger(L, 2, 1);
    lua_Integer last = lua_isnoneornil(L, 3) ? luaL_len(L, 1) : luaL_checkinteger(L, 3);
    if (first > last)
        return 0;
    lua_Unsigned span = (lua_Unsigned)last - (lua_Unsigned)first;
    if (span >= INT_MAX || !lua_checkstack(L, (int)span + 1))
        return luaL_error(L, "too many results to unpack");
    for (int offset = 0; offset <= (int)span; offset++) {
        script_checkpoint(L);
        lua_geti(L, 1, first + offset);
    }
    return (int)span + 1;
}

int library_open_table(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"concat", concat_elements},
        {"insert", insert_elements},
        {"move", move_elements},
        {"remove", remove_elements},
        {"sort", library_sort},
        {"unpack", unpack_elements},
        {NULL, NULL},
    };
    luaopen_table(L);
    luaL_setfuncs(L, functions, 0);
    return 1;
}
