#include "daemon/lua/codec/arguments.h"

#include "daemon/lua/vm/script.h"

void raise_fault(lua_State *L, const char *function, const struct fault *fault) {
    script_unwind_if_ended(L);
    error_raise(L, fault->code, "%s: %s", function, fault->text);
}

uint64_t expect_port(lua_State *L, int index, const char *function, const char *argument) {
    const struct interned *port = object_expect(L, index, &port_class, function, argument);
    return port->id;
}

uint64_t expect_capability(lua_State *L, int index, const char *function, const char *argument) {
    const struct interned *capability = object_expect(L, index, &capability_class, function, argument);
    return capability->id;
}

struct address expect_address(lua_State *L, int index, const char *function, const char *argument) {
    struct address address = {0};
    const struct interned *port = object_test(L, index, &port_class);
    if (port)
        address.port = port->id;
    else if (lua_type(L, index) == LUA_TSTRING)
        address.name = lua_tolstring(L, index, &address.name_size);
    else if (lua_isinteger(L, index))
        address.port = (uint64_t)lua_tointeger(L, index);
    else
        error_expected(L, index, function, argument, "a port, a port id or a name");
    return address;
}

int64_t expect_timeout(lua_State *L, int index, const char *function, const char *argument, int64_t absent) {
    if (lua_isnoneornil(L, index))
        return absent;
    lua_Number milliseconds = expect_number(L, index, function, argument);
    if (milliseconds == -1 || milliseconds > (lua_Number)(INT64_MAX / MILLISECOND))
        return TIMEOUT_FOREVER;
    if (!(milliseconds >= 0))
        error_raise(L, ISO_E_INVALID, "%s: %s must be 0 or more milliseconds, or math.huge, not %g", function,
                    argument, milliseconds);
    int64_t whole = (int64_t)milliseconds;
    return whole + ((lua_Number)whole < milliseconds);
}

static bool is_one_of(lua_State *L, int index, const char *const *keys) {
    if (lua_type(L, index) != LUA_TSTRING)
        return false;
    size_t size;
    const char *key = lua_tolstring(L, index, &size);
    for (; *keys; keys++)
        if (strlen(*keys) == size && strcmp(*keys, key) == 0)
            return true;
    return false;
}

static _Noreturn void raise_unknown_option(lua_State *L, int key, const char *function,
                                           const char *const *keys) {
    const char *given = lua_type(L, key) == LUA_TSTRING
                            ? lua_pushfstring(L, "'%s'", lua_tostring(L, key))
                            : lua_pushfstring(L, "with %s as its key", error_describe(L, key));
    lua_pushstring(L, *keys);
    while (*++keys) {
        lua_pushfstring(L, ", %s", *keys);
        lua_concat(L, 2);
    }
    error_raise(L, ISO_E_INVALID, "%s: unknown option %.80s; the options are %s", function, given,
                lua_tostring(L, -1));
}

bool expect_options(lua_State *L, int index, const char *function, const char *argument,
                    const char *const *keys) {
    if (lua_isnoneornil(L, index))
        return false;
    expect_table(L, index, function, argument);
    for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1))
        if (!is_one_of(L, -2, keys))
            raise_unknown_option(L, lua_absindex(L, -2), function, keys);
    return true;
}

bool push_option(lua_State *L, int options, const char *key) {
    lua_pushstring(L, key);
    return lua_rawget(L, options) != LUA_TNIL;
}

static _Noreturn void raise_wrong_option_type(lua_State *L, const char *function, const char *key,
                                              const char *expected) {
    int value = lua_gettop(L);
    error_expected(L, value, function, lua_pushfstring(L, "option '%s'", key), expected);
}

void read_boolean_option(lua_State *L, int options, const char *function, const char *key, bool *out) {
    if (push_option(L, options, key)) {
        if (!lua_isboolean(L, -1))
            raise_wrong_option_type(L, function, key, "a boolean");
        *out = lua_toboolean(L, -1);
    }
    lua_pop(L, 1);
}

void read_port_option(lua_State *L, int options, const char *function, const char *key, uint64_t *out) {
    if (push_option(L, options, key)) {
        const struct interned *port = object_test(L, -1, &port_class);
        if (!port)
            raise_wrong_option_type(L, function, key, port_class.noun);
        *out = port->id;
    }
    lua_pop(L, 1);
}
