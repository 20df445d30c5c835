#include "daemon/lua/event/bug.h"

#include "daemon/lua/stdlib/library.h"
#include "daemon/lua/vm/traceback.h"

/* A hash stands for the string, which may be large, and which a reference would keep in the heap. */
static uint32_t hash_error(lua_State *L, int index) {
    size_t size;
    const char *text = lua_tolstring(L, index, &size);
    return (uint32_t)name_hash(&script_actor(L)->broker->names, text, size);
}

void bug_remember(lua_State *L, int index, bool is_bug) {
    if (lua_type(L, index) != LUA_TSTRING)
        return;
    script_of(L)->last_error_hash = hash_error(L, index);
    script_of(L)->last_error_is_bug = is_bug;
}

static bool is_raised_on_purpose(lua_State *L, int level) {
    lua_Debug frame;
    if (!lua_getstack(L, level, &frame) || !lua_checkstack(L, 1))
        return true;
    lua_getinfo(L, "f", &frame);
    lua_CFunction function = lua_tocfunction(L, -1);
    lua_pop(L, 1);
    return function == stock_function("_G", "error") || function == stock_function("_G", "assert") ||
           function == traceback_raise_again;
}

bool bug_classify(lua_State *L, int index, int level) {
    struct script_state *script = script_of(L);
    if (lua_type(L, index) != LUA_TSTRING)
        return false;
    uint32_t hash = hash_error(L, index);
    if (hash != script->last_error_hash) {
        script->last_error_hash = hash;
        script->last_error_is_bug = !is_raised_on_purpose(L, level);
    }
    return script->last_error_is_bug;
}
