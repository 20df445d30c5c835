#include "daemon/lua/codec/scalars.h"

#include "daemon/lua/codec/bytes.h"
#include "daemon/lua/vm/errors.h"
#include "proto/writer.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static uint64_t id_of(const struct object *object) {
    return ((const struct interned *)object)->id;
}

static void capability_write(struct buffer *out, const struct object *object) {
    write_capability(out, id_of(object));
}

/* It has no __tostring, so that printing a capability does not reveal its secret. */
const struct object_class capability_class = {.noun = "a capability", .write = capability_write};

void scalars_push_capability(lua_State *L, uint64_t capability) {
    object_intern(L, &capability_class, capability, sizeof(struct interned), 0);
}

struct port_value *scalars_push_port(lua_State *L, uint64_t id) {
    return object_intern(L, &port_class, id, sizeof(struct port_value), 0);
}

static void uint_write(struct buffer *out, const struct object *object) {
    write_uint(out, id_of(object));
}

static int uint_tostring(lua_State *L) {
    char digits[24];
    snprintf(digits, sizeof digits, "%" PRIu64, id_of(object_at(L, 1)));
    lua_pushstring(L, digits);
    return 1;
}

static bool uint_push_field(lua_State *L, struct object *object, const char *name) {
    if (strcmp(name, "bits") != 0)
        return false;
    lua_pushinteger(L, (lua_Integer)id_of(object));
    return true;
}

static const struct object_class uint_class = {
    .noun = "a uint64",
    .metamethods = (const luaL_Reg[]){{"__tostring", uint_tostring}, {0}},
    .push_field = uint_push_field,
    .write = uint_write,
};

void scalars_push_uint(lua_State *L, uint64_t value) {
    if (value <= INT64_MAX)
        lua_pushinteger(L, (lua_Integer)value);
    else
        object_intern(L, &uint_class, value, sizeof(struct interned), 0);
}

int scalars_construct_uint(lua_State *L) {
    if (lua_isinteger(L, 1)) {
        scalars_push_uint(L, (uint64_t)lua_tointeger(L, 1));
        return 1;
    }
    if (lua_type(L, 1) != LUA_TSTRING)
        error_expected(L, 1, "iso.uint64", "argument 1", "an integer or a string of digits");
    size_t size;
    const char *digits = lua_tolstring(L, 1, &size);
    errno = 0;
    uint64_t value = strtoull(digits, NULL, 10);
    if (errno || size == 0 || strspn(digits, "0123456789") != size)
        error_raise(L, ISO_E_INVALID, "iso.uint64: \"%.40s\" is not a decimal number from 0 to %" PRIu64,
                    digits, UINT64_MAX);
    scalars_push_uint(L, value);
    return 1;
}

struct ext {
    struct object object;
    size_t size;
    int8_t type;
    char data[];
};

static const struct object_class ext_class;

static void ext_write(struct buffer *out, const struct object *object) {
    const struct ext *ext = (const void *)object;
    write_ext(out, ext->type, ext->data, ext->size);
}

static bool ext_push_field(lua_State *L, struct object *object, const char *name) {
    const struct ext *ext = (const void *)object;
    if (strcmp(name, "type") == 0)
        lua_pushinteger(L, ext->type);
    else if (strcmp(name, "data") == 0)
        lua_pushlstring(L, ext->data, ext->size);
    else
        return false;
    return true;
}

static int ext_equal(lua_State *L) {
    const struct ext *left = object_test(L, 1, &ext_class), *right = object_test(L, 2, &ext_class);
    lua_pushboolean(L, left && right && left->type == right->type && left->size == right->size &&
                           memcmp(left->data, right->data, left->size) == 0);
    return 1;
}

static int ext_tostring(lua_State *L) {
    const struct ext *ext = lua_touserdata(L, 1);
    lua_pushfstring(L, "ext %d (%I bytes)", ext->type, (lua_Integer)ext->size);
    return 1;
}

static const struct object_class ext_class = {
    .noun = "an ext",
    .metamethods = (const luaL_Reg[]){{"__eq", ext_equal}, {"__tostring", ext_tostring}, {0}},
    .push_field = ext_push_field,
    .write = ext_write,
};

void scalars_push_ext(lua_State *L, int8_t type, const void *data, size_t size) {
    struct ext *ext = object_new(L, &ext_class, sizeof *ext + size, 0);
    ext->type = type;
    ext->size = size;
    memcpy(ext->data, data, size);
}

int scalars_construct_ext(lua_State *L) {
    lua_Integer type = expect_integer(L, 1, "iso.ext", "argument 1 (type)");
    /* A reserved type would let a script forge the address of a blob. */
    if (type < INT8_MIN || type >= EXT_FIRST_RESERVED)
        error_expected(L, 1, "iso.ext", "argument 1 (type)", "from -128 to 95");
    struct bytes_view data = bytes_expect_text(L, 2, "iso.ext", "argument 2 (data)");
    if ((type == EXT_PORT || type == EXT_CAPABILITY) && data.size == sizeof(uint64_t))
        error_raise(L, ISO_E_INVALID, "iso.ext: type %d with 8 bytes is a %s; use another type", (int)type,
                    type == EXT_PORT ? "port" : "capability");
    scalars_push_ext(L, (int8_t)type, data.data, data.size);
    return 1;
}
