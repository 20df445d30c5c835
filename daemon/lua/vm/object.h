/* An object is a full userdata that scripts can see. It starts with a pointer to its class, so a type check
 * needs no lookup. A Lua state builds a class's metatable on first use, and hides it from scripts. */
#pragma once

#include "proto/buffer.h"

#include <lauxlib.h>

struct object {
    const struct object_class *class;
};

struct object_class {
    const char *noun;            /* with its article, for errors: "a port" */
    const luaL_Reg *metamethods; /* or NULL */
    const luaL_Reg *methods;     /* or NULL; searched after the fields, so no Lua table is needed */
    /* Optional. Pushes the field `name` of the object, which is at index 1, or returns false. */
    bool (*push_field)(lua_State *L, struct object *object, const char *name);
    /* Optional: without it the object cannot be sent. Appends one msgpack value, nested one level at most. */
    void (*write)(struct buffer *out, const struct object *object);
    /* If set, an upvalue of this class reaches a spawned function as a copy of its bytes, so it must hold no
     * pointer and no user value. Other objects are copied as they would be in a message. */
    bool is_plain_data;
};

/* The noun without its article: what iso.type and getmetatable give. */
const char *class_name(const struct object_class *class);

/* Pushes a zeroed object of `size` bytes, which start with `struct object`. */
void *object_new(lua_State *L, const struct object_class *class, size_t size, int user_values);

/* The object at `index`, or NULL for any other value. */
static inline struct object *object_at(lua_State *L, int index) {
    return lua_type(L, index) == LUA_TUSERDATA ? lua_touserdata(L, index) : NULL;
}

static inline void *object_test(lua_State *L, int index, const struct object_class *class) {
    struct object *object = object_at(L, index);
    return object && object->class == class ? object : NULL;
}

/* Like object_test, but raises as error_expected does. */
void *object_expect(lua_State *L, int index, const struct object_class *class, const char *function,
                    const char *argument);

/* Pushes the weak table under `key` in the Lua registry, creating it with this `__mode` on first use. */
void object_push_weak_table(lua_State *L, const void *key, const char *mode);

/* An object that represents an id. Within a Lua state, the same class and id give the same Lua value. */
struct interned {
    struct object object;
    uint64_t id;
};

/* Pushes the interned object, and creates it like object_new if there is none. It can be collected. */
void *object_intern(lua_State *L, const struct object_class *class, uint64_t id, size_t size,
                    int user_values);

/* Owns a resource outside the Lua heap, so that a Lua error cannot leak it. When the guard is collected, it
 * calls `release` unless `resource` is NULL. */
struct gc_guard {
    struct object object;
    void *resource;
    void (*release)(lua_State *L, void *resource);
};
struct gc_guard *gc_guard_push(lua_State *L, void (*release)(lua_State *L, void *resource));
