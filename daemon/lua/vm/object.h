/* Every full userdata that a script can see is an object: it starts with a pointer to its class, so telling
 * its type takes no lookup. A class's metatable is built when a state first needs it, and is out of a
 * script's reach. */
#pragma once

#include "proto/buffer.h"

#include <lauxlib.h>

struct object {
    const struct object_class *class;
};

struct object_class {
    const char *noun;            /* with its article, for errors: "a port" */
    const luaL_Reg *metamethods; /* or NULL */
    const luaL_Reg *methods;     /* or NULL; found after fields, without a table for each state */
    /* Optional. Pushes the field `name` of the object, which is at index 1, or returns false. */
    bool (*push_field)(lua_State *L, struct object *object, const char *name);
    /* Optional: without it the object cannot be sent. Appends one msgpack value, nested one level at most. */
    void (*write)(struct buffer *out, const struct object *object);
    /* Optional. How an upvalue reaches a spawned function: the object's bytes are copied as they are. For
     * objects that hold no pointer and no user value. Others arrive as they would in a message. */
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

/* Pushes the registry's table under `key`, which is made on first use with this `__mode`. */
void object_push_weak_table(lua_State *L, const void *key, const char *mode);

/* An object that stands for a number. Within a state, one class and one id give one Lua value. */
struct interned {
    struct object object;
    uint64_t id;
};

/* Pushes it, made as by object_new if the state has none. It is collected like any other value. */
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
