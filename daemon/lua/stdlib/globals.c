/* The table of globals starts empty, and its metatable defines each standard global when it is first read. A
 * script cannot tell. A name that it has read or assigned is never defined again, and each function that
 * bypasses metatables (next, pairs, rawget, rawset, getmetatable, setmetatable) first defines all the rest
 * and removes the metatable. */
#include "daemon/lua/stdlib/library.h"

#include "daemon/base/random.h"
#include "daemon/lua/stdlib/modules.h"
#include "daemon/lua/vm/errors.h"
#include "daemon/lua/vm/script.h"
#include "daemon/lua/vm/table_kind.h"

#include <lualib.h>
#include <string.h>

enum { MAX_DATE_FORMAT = 64 << 10 };

static int base_getmetatable(lua_State *L), base_setmetatable(lua_State *L);
static int base_next(lua_State *L), base_pairs(lua_State *L);
static int base_rawget(lua_State *L), base_rawset(lua_State *L);

/* Every standard global. NULL means that it is in api_globals, a stock function, a module or a constant. */
static const luaL_Reg globals[] = {
    {"require", modules_require},
    {"getmetatable", base_getmetatable},
    {"setmetatable", base_setmetatable},
    {"load", library_load},
    {"next", base_next},
    {"pairs", base_pairs},
    {"rawget", base_rawget},
    {"rawset", base_rawset},
    {"assert", NULL},
    {"collectgarbage", NULL},
    {"error", NULL},
    {"ipairs", NULL},
    {"pcall", NULL},
    {"print", NULL},
    {"rawequal", NULL},
    {"rawlen", NULL},
    {"select", NULL},
    {"tonumber", NULL},
    {"tostring", NULL},
    {"type", NULL},
    {"warn", NULL},
    {"xpcall", NULL},
    {"coroutine", NULL},
    {"math", NULL},
    {"os", NULL},
    {"string", NULL},
    {"table", NULL},
    {"utf8", NULL},
    {"_G", NULL},
    {"_VERSION", NULL},
    {NULL, NULL},
};
_Static_assert(sizeof globals / sizeof *globals <= 64, "each row has a bit of settled_globals");

static void push_global(lua_State *L, const luaL_Reg *global) {
    const luaL_Reg *replacement = library_find(api_globals, global->name);
    lua_CFunction function = replacement ? replacement->func : global->func;
    if (function || (function = stock_function("_G", global->name)))
        lua_pushcfunction(L, function);
    else if (strcmp(global->name, "_G") == 0)
        lua_pushglobaltable(L);
    else if (!modules_push_builtin(L, global->name))
        lua_pushliteral(L, LUA_VERSION);
}

static uint64_t bit_of(const luaL_Reg *global) {
    return (uint64_t)1 << (global - globals);
}

/* Returns the entry of `globals` for the key at index 2, or NULL. */
static const luaL_Reg *find_global(lua_State *L) {
    const luaL_Reg *global = lua_type(L, 2) == LUA_TSTRING ? library_find(globals, lua_tostring(L, 2)) : NULL;
    return global && strlen(global->name) == lua_rawlen(L, 2) ? global : NULL;
}

/* The __newindex of the globals, which takes (globals, key, value). */
static int assign_global(lua_State *L) {
    const luaL_Reg *global = find_global(L);
    lua_pushvalue(L, 2);
    lua_pushvalue(L, 3);
    lua_rawset(L, 1);
    if (global)
        script_of(L)->defined_globals |= bit_of(global);
    return 1;
}

static int index_globals(lua_State *L) {
    const luaL_Reg *global = find_global(L);
    if (!global || script_of(L)->defined_globals & bit_of(global))
        return 0;
    push_global(L, global);
    return assign_global(L);
}

static __attribute__((cold, noinline)) void define_all_globals(lua_State *L) {
    for (const luaL_Reg *global = globals; global->name; global++) {
        lua_getfield(L, 1, global->name);
        lua_pop(L, 1);
    }
    lua_pushnil(L);
    lua_setmetatable(L, 1);
    script_of(L)->lazy_globals = NULL;
}

/* If the table at index 1 is the lazy table of globals, turns it into an ordinary table. */
static inline void define_all_if_globals(lua_State *L) {
    if (lua_topointer(L, 1) == script_of(L)->lazy_globals)
        define_all_globals(L);
}

static int base_next(lua_State *L) {
    luaL_checktype(L, 1, LUA_TTABLE);
    lua_settop(L, 2);
    if (lua_isnil(L, 2))
        define_all_if_globals(L);
    if (lua_next(L, 1))
        return 2;
    lua_pushnil(L);
    return 1;
}

static int return_iterator(lua_State *L, int status, lua_KContext context) {
    (void)L, (void)status, (void)context;
    return 3;
}

static int base_pairs(lua_State *L) {
    luaL_checkany(L, 1);
    bool is_custom = luaL_getmetafield(L, 1, "__pairs") != LUA_TNIL;
    if (!is_custom)
        lua_pushcfunction(L, base_next);
    lua_pushvalue(L, 1);
    if (is_custom)
        lua_callk(L, 1, 3, 0, return_iterator);
    else
        lua_pushnil(L);
    return 3;
}

static int base_rawget(lua_State *L) {
    luaL_checktype(L, 1, LUA_TTABLE);
    luaL_checkany(L, 2);
    define_all_if_globals(L);
    lua_settop(L, 2);
    lua_rawget(L, 1);
    return 1;
}

static int base_rawset(lua_State *L) {
    luaL_checktype(L, 1, LUA_TTABLE);
    luaL_checkany(L, 2);
    luaL_checkany(L, 3);
    define_all_if_globals(L);
    lua_settop(L, 3);
    lua_rawset(L, 1);
    return 1;
}

static int base_getmetatable(lua_State *L) {
    int type = lua_type(L, 1);
    luaL_argcheck(L, type != LUA_TNONE, 1, "value expected");
    if (type == LUA_TTABLE)
        define_all_if_globals(L);
    else if (type == LUA_TSTRING)
        modules_push_builtin(L, "string");
    if (!lua_getmetatable(L, 1)) {
        lua_pushnil(L);
        return 1;
    }
    lua_pushliteral(L, "__metatable");
    if (lua_rawget(L, -2) == LUA_TNIL)
        lua_pop(L, 1);
    else if (table_kind_is_mark(L, -1))
        lua_pushnil(L);
    return 1;
}

static int base_setmetatable(lua_State *L) {
    int type = lua_type(L, 2);
    luaL_checktype(L, 1, LUA_TTABLE);
    luaL_argexpected(L, type == LUA_TTABLE || type == LUA_TNIL, 2, "nil or table");
    if (lua_getmetatable(L, 1)) {
        define_all_if_globals(L);
        if (luaL_getmetafield(L, 1, "__metatable") != LUA_TNIL && !table_kind_is_mark(L, -1))
            return luaL_error(L, "cannot change a protected metatable");
    }
    /* Lua runs a finaliser with hooks off, so nothing could stop it. Lua ignores a __gc added later. */
    if (type == LUA_TTABLE) {
        lua_pushliteral(L, "__gc");
        if (lua_rawget(L, 2) != LUA_TNIL)
            error_raise(L, ISO_E_INVALID,
                        "setmetatable: isolates do not allow __gc; use __close with a <close> variable");
    }
    lua_settop(L, 2);
    lua_setmetatable(L, 1);
    return 1;
}

/* Lua's default seed is the time in seconds and an address, and isolates often have both in common. */
static int math_randomseed(lua_State *L) {
    if (lua_isnone(L, 1)) {
        lua_pushinteger(L, (lua_Integer)random_bits());
        lua_pushinteger(L, (lua_Integer)random_bits());
    }
    /* This closure's first upvalue is the generator, which is where the stock function expects it. */
    return lua_tocfunction(L, lua_upvalueindex(2))(L);
}

static int open_math(lua_State *L) {
    luaopen_math(L);
    stock_cap_arguments(L, "math");
    lua_getfield(L, -1, "randomseed");
    lua_getupvalue(L, -1, 1);
    lua_insert(L, -2);
    lua_pushcclosure(L, math_randomseed, 2);
    lua_pushvalue(L, -1);
    lua_call(L, 0, 0);
    lua_setfield(L, -2, "randomseed");
    return 1;
}

static int open_utf8(lua_State *L) {
    luaopen_utf8(L);
    stock_cap_arguments(L, "utf8");
    return 1;
}

static int os_date(lua_State *L) {
    luaL_argcheck(L, !lua_isstring(L, 1) || lua_rawlen(L, 1) <= MAX_DATE_FORMAT, 1,
                  "format longer than 64 KiB");
    return stock_function("os", "date")(L);
}

static int open_os(lua_State *L) {
    const luaL_Reg functions[] = {{"date", os_date}, {"time", stock_function("os", "time")}, {NULL, NULL}};
    luaL_newlib(L, functions);
    return 1;
}

const luaL_Reg library_modules[] = {
    {"string", library_open_string},
    {"table", library_open_table},
    {"math", open_math},
    {"utf8", open_utf8},
    {"os", open_os},
    {NULL, NULL},
};

void library_open(lua_State *L) {
    lua_pushglobaltable(L);
    script_of(L)->lazy_globals = lua_topointer(L, -1);
    lua_createtable(L, 0, 2);
    lua_pushcfunction(L, index_globals);
    lua_setfield(L, -2, "__index");
    lua_pushcfunction(L, assign_global);
    lua_setfield(L, -2, "__newindex");
    lua_setmetatable(L, -2);

    modules_push_loaded(L);
    lua_insert(L, -2);
    lua_setfield(L, -2, LUA_GNAME);
    lua_pop(L, 1);
    library_defer_string(L);
}
