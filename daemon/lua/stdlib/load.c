/* `load`, for text only: Lua trusts bytecode, and a bad chunk would corrupt the daemon. */
#include "daemon/lua/stdlib/library.h"
#include "daemon/lua/vm/script.h"
#include "daemon/lua/vm/source.h"

enum { CHUNK = 1, NAME, MODE, ENVIRONMENT, PIECE };

/* Calls the script's reader function. The piece stays on the stack while it is compiled. */
static const char *call_reader(lua_State *L, size_t *size) {
    luaL_checkstack(L, 2, "too many nested functions");
    lua_pushvalue(L, CHUNK);
    lua_call(L, 0, 1);
    if (!lua_isnil(L, -1) && !lua_isstring(L, -1))
        luaL_error(L, "reader function must return a string");
    lua_replace(L, PIECE);
    return lua_tolstring(L, PIECE, size);
}

int library_load(lua_State *L) {
    struct source_text text = {0};
    text.at = lua_tolstring(L, CHUNK, &text.size);
    const char *mode = luaL_optstring(L, MODE, "t");
    const char *name = luaL_optstring(L, NAME, text.at ? text.at : "=(load)");
    bool has_environment = !lua_isnone(L, ENVIRONMENT);
    if (!text.at) {
        luaL_checktype(L, CHUNK, LUA_TFUNCTION);
        text.more = call_reader;
    }
    if (!strchr(mode, 't')) {
        luaL_pushfail(L);
        lua_pushfstring(L, "isolates load only text chunks (mode is '%s')", mode);
        return 2;
    }
    lua_settop(L, PIECE);
    int status = source_compile(L, text, name);
    script_checkpoint(L);
    if (status != LUA_OK) {
        luaL_pushfail(L);
        lua_insert(L, -2);
        return 2;
    }
    if (has_environment) {
        lua_pushvalue(L, ENVIRONMENT);
        lua_setupvalue(L, -2, 1);
    }
    return 1;
}
