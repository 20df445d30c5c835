#include "daemon/lua/vm/errors.h"

#include "daemon/lua/vm/object.h"
#include "daemon/lua/vm/table_kind.h"

#include <stdarg.h>
#include <stdio.h>

static const char metatable_key;

static int error_tostring(lua_State *L) {
    lua_getfield(L, 1, "code");
    lua_getfield(L, 1, "message");
    bool has_name = lua_getfield(L, 1, "name") == LUA_TSTRING;
    luaL_tolstring(L, 2, NULL);
    if (has_name)
        lua_pushfstring(L, ": %s: ", lua_tostring(L, 4));
    else
        lua_pushliteral(L, ": ");
    luaL_tolstring(L, 3, NULL);
    lua_concat(L, 3);
    return 1;
}

static int error_concat(lua_State *L) {
    for (int index = 1; index <= 2; index++) {
        if (error_test(L, index))
            luaL_tolstring(L, index, NULL);
        else
            lua_pushvalue(L, index);
    }
    lua_concat(L, 2);
    return 1;
}

void error_adopt(lua_State *L) {
    static const luaL_Reg metamethods[] = {{"__tostring", error_tostring}, {"__concat", error_concat}, {0}};
    luaL_checkstack(L, 3, NULL);
    if (lua_rawgetp(L, LUA_REGISTRYINDEX, &metatable_key) == LUA_TNIL) {
        lua_pop(L, 1);
        lua_createtable(L, 0, 3);
        luaL_setfuncs(L, metamethods, 0);
        lua_pushliteral(L, "error");
        lua_setfield(L, -2, "__metatable");
        lua_pushvalue(L, -1);
        lua_rawsetp(L, LUA_REGISTRYINDEX, &metatable_key);
    }
    lua_setmetatable(L, -2);
}

void error_wrap(lua_State *L, int code) {
    luaL_checkstack(L, 2, NULL);
    lua_createtable(L, 0, 2);
    lua_insert(L, -2);
    lua_setfield(L, -2, "message");
    lua_pushstring(L, error_name(code));
    lua_setfield(L, -2, "code");
    error_adopt(L);
}

bool error_test(lua_State *L, int index) {
    if (!lua_istable(L, index) || !lua_getmetatable(L, index))
        return false;
    lua_rawgetp(L, LUA_REGISTRYINDEX, &metatable_key);
    bool is_error = lua_rawequal(L, -1, -2);
    lua_pop(L, 2);
    return is_error;
}

bool error_has_code(lua_State *L, int index, int code) {
    if (!error_test(L, index))
        return false;
    bool has_code =
        lua_getfield(L, index, "code") == LUA_TSTRING && strcmp(lua_tostring(L, -1), error_name(code)) == 0;
    lua_pop(L, 1);
    return has_code;
}

void error_raise(lua_State *L, int code, const char *format, ...) {
    struct fault fault;
    char text[sizeof fault.text];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fault_format(&fault, code, "%s", text);
    luaL_checkstack(L, 1, NULL);
    lua_pushstring(L, fault.text);
    error_wrap(L, fault.code);
    lua_error(L);
    __builtin_unreachable();
}

const char *error_describe(lua_State *L, int index) {
    static const char *const nouns[LUA_NUMTYPES] = {[LUA_TNIL] = "nil",
                                                    [LUA_TBOOLEAN] = "a boolean",
                                                    [LUA_TLIGHTUSERDATA] = "a userdata",
                                                    [LUA_TNUMBER] = "a number",
                                                    [LUA_TSTRING] = "a string",
                                                    [LUA_TTABLE] = "a table",
                                                    [LUA_TFUNCTION] = "a function",
                                                    [LUA_TTHREAD] = "a coroutine"};
    int type = lua_type(L, index);
    if (type == LUA_TUSERDATA)
        return object_at(L, index)->class->noun;
    return type == LUA_TNONE ? "nothing" : null_test(L, index) ? "iso.null" : nouns[type];
}

void error_expected(lua_State *L, int index, const char *function, const char *argument,
                    const char *expected) {
    /* "Must be an integer, not 1.5" says more than "not a number". */
    const char *given =
        lua_type(L, index) == LUA_TNUMBER ? luaL_tolstring(L, index, NULL) : error_describe(L, index);
    error_raise(L, ISO_E_INVALID, "%s: %s must be %s, not %s", function, argument, expected, given);
}

const char *expect_string(lua_State *L, int index, const char *function, const char *argument, size_t *size) {
    if (lua_type(L, index) != LUA_TSTRING)
        error_expected(L, index, function, argument, "a string");
    return lua_tolstring(L, index, size);
}

lua_Number expect_number(lua_State *L, int index, const char *function, const char *argument) {
    if (lua_type(L, index) != LUA_TNUMBER)
        error_expected(L, index, function, argument, "a number");
    return lua_tonumber(L, index);
}

lua_Integer expect_integer(lua_State *L, int index, const char *function, const char *argument) {
    int is_whole;
    lua_Integer integer = lua_tointegerx(L, index, &is_whole);
    if (!is_whole || lua_type(L, index) != LUA_TNUMBER)
        error_expected(L, index, function, argument, "an integer");
    return integer;
}

bool expect_boolean(lua_State *L, int index, const char *function, const char *argument) {
    if (!lua_isboolean(L, index))
        error_expected(L, index, function, argument, "a boolean");
    return lua_toboolean(L, index);
}

void expect_function(lua_State *L, int index, const char *function, const char *argument) {
    if (!lua_isfunction(L, index))
        error_expected(L, index, function, argument, "a function");
}

void expect_table(lua_State *L, int index, const char *function, const char *argument) {
    if (!lua_istable(L, index))
        error_expected(L, index, function, argument, "a table");
}
