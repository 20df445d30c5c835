#include "daemon/lua/vm/object.h"

#include "daemon/lua/vm/errors.h"
#include "daemon/lua/vm/script.h"

const char *class_name(const struct object_class *class) {
    const char *space = strchr(class->noun, ' ');
    return space ? space + 1 : class->noun;
}

static int object_index(lua_State *L) {
    struct object *object = lua_touserdata(L, 1);
    const struct object_class *class = object->class;
    if (lua_type(L, 2) != LUA_TSTRING)
        return 0;
    const char *name = lua_tostring(L, 2);
    if (class->push_field && class->push_field(L, object, name))
        return 1;
    for (const luaL_Reg *method = class->methods; method && method->name; method++) {
        if (method->name[0] == name[0] && strcmp(method->name, name) == 0) {
            lua_pushcfunction(L, method->func);
            return 1;
        }
    }
    return 0;
}

static void push_metatable(lua_State *L, const struct object_class *class) {
    if (lua_rawgetp(L, LUA_REGISTRYINDEX, class) != LUA_TNIL)
        return;
    lua_pop(L, 1);
    lua_createtable(L, 0, 4);
    lua_pushcfunction(L, object_index);
    lua_setfield(L, -2, "__index");
    lua_pushstring(L, class_name(class));
    lua_pushvalue(L, -1);
    lua_setfield(L, -3, "__name");
    lua_setfield(L, -2, "__metatable");
    if (class->metamethods)
        luaL_setfuncs(L, class->metamethods, 0);
    lua_pushvalue(L, -1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, class);
}

void *object_new(lua_State *L, const struct object_class *class, size_t size, int user_values) {
    luaL_checkstack(L, 4, NULL);
    struct object *object = memset(lua_newuserdatauv(L, size, user_values), 0, size);
    object->class = class;
    push_metatable(L, class);
    lua_setmetatable(L, -2);
    return object;
}

void *object_expect(lua_State *L, int index, const struct object_class *class, const char *function,
                    const char *argument) {
    void *object = object_test(L, index, class);
    if (!object)
        error_expected(L, index, function, argument, class->noun);
    return object;
}

/* The table is its own metatable, which saves an allocation. */
void object_push_weak_table(lua_State *L, const void *key, const char *mode) {
    if (lua_rawgetp(L, LUA_REGISTRYINDEX, key) != LUA_TNIL)
        return;
    lua_pop(L, 1);
    lua_createtable(L, 0, 2);
    lua_pushstring(L, mode);
    lua_setfield(L, -2, "__mode");
    lua_pushvalue(L, -1);
    lua_setmetatable(L, -2);
    lua_pushvalue(L, -1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, key);
}

void *object_intern(lua_State *L, const struct object_class *class, uint64_t id, size_t size,
                    int user_values) {
    luaL_checkstack(L, 3, NULL);
    object_push_weak_table(L, &class->methods, "v"); /* maps ids to this class's objects */
    /* A sender could choose ids that collide in Lua's hash. A secret odd factor reversibly mixes them. */
    uint64_t key = id * (script_actor(L)->broker->names.key[0] | 1);
    if (lua_rawgeti(L, -1, (lua_Integer)key) == LUA_TNIL) {
        lua_pop(L, 1);
        struct interned *interned = object_new(L, class, size, user_values);
        interned->id = id;
        lua_pushvalue(L, -1);
        lua_rawseti(L, -3, (lua_Integer)key);
    }
    lua_replace(L, -2);
    return lua_touserdata(L, -1);
}

static int collect_guard(lua_State *L) {
    const struct gc_guard *guard = lua_touserdata(L, 1);
    if (guard->resource)
        guard->release(L, guard->resource);
    return 0;
}

struct gc_guard *gc_guard_push(lua_State *L, void (*release)(lua_State *L, void *resource)) {
    static const luaL_Reg metamethods[] = {{"__gc", collect_guard}, {0}};
    static const struct object_class guard_class = {.noun = "a guard", .metamethods = metamethods};
    struct gc_guard *guard = object_new(L, &guard_class, sizeof *guard, 0);
    guard->release = release;
    return guard;
}
