#include "daemon/lua/codec/descriptor_value.h"

#include "daemon/actor/descriptor.h"
#include "daemon/isolate/memory.h"

enum {
    DESCRIPTOR_COST = 1024, /* against the isolate's memory, for what the kernel holds */
    SWEEP_TIME_PARTS = 10,  /* sweeps take at most one part in this many of the time, unless many wait */
    MANY_UNSWEPT = 64,
};

/* Its user value is the guard, whose resource is the descriptor plus 1. This object cannot have the finaliser
 * itself, because a script can still reach a finalised object through the keys of a weak table. */
struct descriptor_value {
    struct object object;
    struct gc_guard *guard;
};

static int number_of(const void *resource) {
    return (int)(uintptr_t)resource - 1;
}

static void release(lua_State *L, void *resource) {
    struct script_state *script = script_of(L);
    descriptor_release(number_of(resource));
    isolate_memory_refund(script->isolate, DESCRIPTOR_COST);
    if (--script->open_descriptors < script->unswept_descriptors)
        script->unswept_descriptors = script->open_descriptors;
}

void descriptor_value_push(lua_State *L, int descriptor) {
    struct descriptor_value *value = object_new(L, &descriptor_class, sizeof *value, 1);
    value->guard = gc_guard_push(L, release);
    lua_setiuservalue(L, -2, 1);
    script_charge(L, DESCRIPTOR_COST);
    descriptor_retain(descriptor);
    value->guard->resource = pointer_of((uint64_t)descriptor + 1);
    script_of(L)->open_descriptors++;
    script_of(L)->unswept_descriptors++;
}

int descriptor_value_number(const struct object *object) {
    return number_of(container_of(object, struct descriptor_value, object)->guard->resource);
}

/* Lua's collector cannot see what a descriptor holds up: its sender's quota, and the end of a pipe. So the
 * descriptors that a handler has ignored or passed on are collected soon after it. */
void descriptor_values_sweep(struct script_state *script) {
    uint64_t began = clock_now();
    if (began < script->sweep_after && script->unswept_descriptors < MANY_UNSWEPT)
        return;
    lua_gc(script->main, LUA_GCCOLLECT);
    script->sweep_after = began + (clock_now() - began) * SWEEP_TIME_PARTS;
    /* A handler that is suspended may drop its descriptors when it ends. */
    script->unswept_descriptors = script->suspended_handlers && script->open_descriptors;
}

static int close_value(lua_State *L) {
    struct descriptor_value *value = object_expect(L, 1, &descriptor_class, "descriptor:close", "self");
    if (value->guard->resource)
        release(L, value->guard->resource);
    value->guard->resource = NULL;
    return 0;
}

static int to_string(lua_State *L) {
    lua_pushstring(L,
                   descriptor_value_number(lua_touserdata(L, 1)) < 0 ? "descriptor (closed)" : "descriptor");
    return 1;
}

static bool push_field(lua_State *L, struct object *object, const char *name) {
    if (strcmp(name, "is_open") != 0)
        return false;
    lua_pushboolean(L, descriptor_value_number(object) >= 0);
    return true;
}

const struct object_class descriptor_class = {
    .noun = "a descriptor",
    .metamethods = (const luaL_Reg[]){{"__close", close_value}, {"__tostring", to_string}, {0}},
    .methods = (const luaL_Reg[]){{"close", close_value}, {0}},
    .push_field = push_field,
};
