#include "daemon/lua/stdlib/modules.h"

#include "daemon/lua/stdlib/library.h"
#include "daemon/lua/vm/errors.h"
#include "daemon/lua/vm/group.h"
#include "daemon/lua/vm/script.h"

enum { MAX_NAME_LENGTH = 255 };
enum { NAME = 1, LOADED, LOADERS }; /* stack indices in `require` */

static const luaL_Reg *find_builtin(const char *name) {
    const luaL_Reg *found = library_find(api_modules, name);
    return found ? found : library_find(library_modules, name);
}

bool modules_is_builtin(const char *name) {
    return find_builtin(name) != NULL;
}

/* It uses Lua's own registry key, because Lua's error messages look there for the names of functions. */
void modules_push_loaded(lua_State *L) {
    luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
}

bool modules_push_builtin(lua_State *L, const char *name) {
    const luaL_Reg *builtin = find_builtin(name);
    if (builtin) {
        luaL_checkstack(L, 4, NULL);
        luaL_requiref(L, builtin->name, builtin->func, false);
    }
    return builtin != NULL;
}

/* Pushes the names that `thread` is in the middle of requiring, from `name` inwards, as "a -> b -> ". If
 * `name` is not among them, it pushes nothing and returns false. It reads the call stack and keeps no list,
 * so a module whose body raises leaves nothing to undo. */
static bool push_chain(lua_State *L, lua_State *thread, const char *name) {
    lua_Debug frame;
    if (lua_status(thread) > LUA_YIELD || !lua_checkstack(thread, 2))
        return false;
    lua_pushliteral(L, "");
    for (int level = thread == L; lua_getstack(thread, level, &frame); level++) {
        script_checkpoint(L);
        lua_getinfo(thread, "f", &frame);
        bool is_require = lua_tocfunction(thread, -1) == modules_require;
        lua_pop(thread, 1);
        if (!is_require || !lua_getlocal(thread, &frame, NAME))
            continue;
        const char *required = lua_tostring(thread, -1);
        lua_pop(thread, 1);
        lua_pushfstring(L, "%s -> %s", required, lua_tostring(L, -1));
        lua_replace(L, -2);
        if (strcmp(required, name) == 0)
            return true;
    }
    lua_pop(L, 1);
    return false;
}

/* Records this coroutine as the module's loader, in a table that it pushes. Raises if one is active. */
static void begin_loading(lua_State *L, const char *name) {
    luaL_getsubtable(L, LUA_REGISTRYINDEX, "loaders");
    lua_getfield(L, LOADERS, name);
    lua_State *loader = lua_tothread(L, -1);
    if (loader && push_chain(L, loader, name)) {
        if (loader == L)
            error_raise(L, ISO_E_INVALID, "require: modules require each other in a cycle: %s%s",
                        lua_tostring(L, -1), name);
        error_raise(L, ISO_E_INVALID,
                    "require: module '%s' is still loading in another event or coroutine; require it at the "
                    "top of the script",
                    name);
    }
    lua_pushthread(L);
    lua_setfield(L, LOADERS, name);
    lua_settop(L, LOADERS);
}

/* Turns a module's name into a path without the extension: "shapes.circle" into "shapes/circle". */
static void make_stem(lua_State *L, const char *name, size_t size, char *stem) {
    bool is_valid = size <= MAX_NAME_LENGTH && strlen(name) == size;
    for (size_t at = 0; is_valid && at <= size; at++) {
        stem[at] = name[at] == '.' ? '/' : name[at];
        is_valid = (stem[at] != '/' && stem[at] != '\0') || (at > 0 && stem[at - 1] != '/');
    }
    if (!is_valid)
        error_raise(
            L, ISO_E_INVALID,
            "require: '%.100s' is not a module name; write \"a.b\" for a/b.lua under the script's folder",
            name);
}

static void push_body(lua_State *L, const char *name, const char *stem) {
    struct fault fault;
    int result = group_load_module(script_of(L)->group, L, stem, &fault);
    script_checkpoint(L);
    if (result < 0)
        error_raise(L, result, "require '%s': %s", name, fault.text);
}

static int finish_loading(lua_State *L, CONTINUATION_ARGS) {
    const char *name = lua_tostring(L, NAME);
    lua_pushnil(L);
    lua_setfield(L, LOADERS, name);
    if (lua_isnil(L, -1))
        lua_pushboolean(L, true);
    lua_pushvalue(L, -1);
    lua_setfield(L, LOADED, name);
    return 1;
}

int modules_require(lua_State *L) {
    size_t size;
    const char *name = expect_string(L, NAME, "require", "argument 1 (name)", &size);
    lua_settop(L, NAME);
    modules_push_loaded(L);
    lua_pushvalue(L, NAME);
    if (lua_rawget(L, LOADED) != LUA_TNIL)
        return 1;
    lua_settop(L, LOADED);
    char stem[MAX_NAME_LENGTH + 1];
    make_stem(L, name, size, stem);
    if (modules_push_builtin(L, name))
        return 1;
    begin_loading(L, name);
    push_body(L, name, stem);
    lua_pushvalue(L, NAME);
    lua_callk(L, 1, 1, 0, finish_loading);
    return finish_loading(L, LUA_OK, 0);
}
