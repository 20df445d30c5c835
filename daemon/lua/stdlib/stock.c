/* Lua exposes its library functions only by opening a whole library. This file collects them once, from a
 * temporary Lua state, so that an isolate can take them one at a time. */
#include "daemon/lua/stdlib/library.h"

#include <lualib.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_FUNCTIONS = 40, NAME_SIZE = 16 };

static int open_string_metatable(lua_State *L) {
    lua_pushliteral(L, "");
    return lua_getmetatable(L, -1);
}

static const luaL_Reg openers[] = {
    {"_G", luaopen_base},     {"string", luaopen_string}, {"metatable", open_string_metatable},
    {"table", luaopen_table}, {"os", luaopen_os},         {"coroutine", luaopen_coroutine},
    {"math", luaopen_math},   {"utf8", luaopen_utf8},     {NULL, NULL},
};

/* Written before main, and only read from then on. */
static struct stock_library {
    luaL_Reg rows[MAX_FUNCTIONS + 1];
    char names[MAX_FUNCTIONS][NAME_SIZE];
} stock_libraries[sizeof openers / sizeof *openers - 1];

/* These read all their arguments in one C loop, and a million arguments can be the same long string. */
#define CAPPED_FUNCTIONS(X) \
    X(string, format) X(string, pack) X(string, char) X(utf8, char) X(math, max) X(math, min)

enum { FEW_ARGUMENTS = 8, MAX_ARGUMENT_BYTES = 64 << 20 };

static void check_arguments(lua_State *L) {
    size_t size = 0;
    for (int index = lua_gettop(L); index > 0; index--) {
        size += lua_type(L, index) == LUA_TSTRING ? lua_rawlen(L, index) : 0;
        if (size > MAX_ARGUMENT_BYTES)
            luaL_error(L, "arguments come to more than 64 MiB; pass %d or fewer at a time", FEW_ARGUMENTS);
    }
}

#define DEFINE_CAPPED(library, name)                     \
    static lua_CFunction stock_##library##_##name;       \
    static int capped_##library##_##name(lua_State *L) { \
        if (lua_gettop(L) > FEW_ARGUMENTS)               \
            check_arguments(L);                          \
        return stock_##library##_##name(L);              \
    }
CAPPED_FUNCTIONS(DEFINE_CAPPED)

#define CAPPED_ROW(library, name) {#library, #name, capped_##library##_##name, &stock_##library##_##name},
static const struct capped {
    const char *library, *name;
    lua_CFunction function, *stock;
} capped[] = {CAPPED_FUNCTIONS(CAPPED_ROW){0}};

void stock_cap_arguments(lua_State *L, const char *library) {
    for (const struct capped *row = capped; row->name; row++) {
        if (strcmp(row->library, library) == 0) {
            lua_pushcfunction(L, row->function);
            lua_setfield(L, -2, row->name);
        }
    }
}

static void collect_functions(lua_State *L, struct stock_library *library) {
    int count = 0;
    for (lua_pushnil(L); count < MAX_FUNCTIONS && lua_next(L, 1); lua_settop(L, 2)) {
        if (!lua_iscfunction(L, 3) || lua_getupvalue(L, 3, 1))
            continue;
        snprintf(library->names[count], NAME_SIZE, "%s", lua_tostring(L, 2));
        library->rows[count] = (luaL_Reg){library->names[count], lua_tocfunction(L, 3)};
        count++;
    }
}

static __attribute__((constructor)) void collect_stock(void) {
    lua_State *L = luaL_newstate();
    if (!L)
        abort();
    for (const luaL_Reg *opener = openers; opener->name; opener++) {
        lua_settop(L, 0);
        lua_pushcfunction(L, opener->func);
        lua_call(L, 0, 1);
        collect_functions(L, &stock_libraries[opener - openers]);
    }
    lua_close(L);
    for (const struct capped *row = capped; row->name; row++)
        *row->stock = stock_function(row->library, row->name);
}

const luaL_Reg *library_find(const luaL_Reg *rows, const char *name) {
    for (; rows && rows->name; rows++)
        if (rows->name[0] == name[0] && strcmp(rows->name, name) == 0)
            return rows;
    return NULL;
}

const luaL_Reg *stock_functions(const char *library) {
    const luaL_Reg *opener = library_find(openers, library);
    return opener ? stock_libraries[opener - openers].rows : NULL;
}

lua_CFunction stock_function(const char *library, const char *name) {
    const luaL_Reg *row = library_find(stock_functions(library), name);
    return row ? row->func : NULL;
}
