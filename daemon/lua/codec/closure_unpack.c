#include "daemon/lua/codec/closure.h"
#include "daemon/lua/codec/closure_format.h"
#include "daemon/lua/codec/codec.h"
#include "daemon/lua/stdlib/modules.h"
#include "daemon/lua/vm/script.h"
#include "daemon/lua/vm/table_kind.h"

enum { STACK_SLOTS_PER_LEVEL = 10 };

struct unpacker {
    lua_State *L;
    struct reader reader;
    int numbered; /* the stack index of a list of the tables and functions unpacked so far */
    lua_Integer count;
};

static struct token next_token(struct unpacker *unpacker) {
    struct token token;
    reader_next(&unpacker->reader, &token);
    return token;
}

static lua_Integer next_integer(struct unpacker *unpacker) {
    return (lua_Integer)next_token(unpacker).uint;
}

static void assign_number(struct unpacker *unpacker) {
    lua_pushvalue(unpacker->L, -1);
    lua_rawseti(unpacker->L, unpacker->numbered, ++unpacker->count);
}

static void unpack(struct unpacker *unpacker);

/* Consumes the header of a NODE_SHARED, if that comes next. */
static bool next_is_shared(struct unpacker *unpacker) {
    struct reader before = unpacker->reader;
    if (next_token(unpacker).type == TOKEN_ARRAY && next_integer(unpacker) == NODE_SHARED)
        return true;
    unpacker->reader = before;
    return false;
}

static void unpack_function(struct unpacker *unpacker, int upvalues) {
    lua_State *L = unpacker->L;
    struct token code = next_token(unpacker);
    if (luaL_loadbufferx(L, (const char *)code.bytes, code.size, "=", "b") != LUA_OK)
        lua_error(L);
    assign_number(unpacker);
    for (int upvalue = 1; upvalue <= upvalues; upvalue++) {
        if (next_is_shared(unpacker)) {
            lua_rawgeti(L, unpacker->numbered, next_integer(unpacker));
            lua_upvaluejoin(L, -2, upvalue, -1, (int)next_integer(unpacker));
            lua_pop(L, 1);
        } else {
            unpack(unpacker);
            lua_setupvalue(L, -2, upvalue);
        }
    }
}

/* A metatable that is a module was not copied but loaded again, so it may have gained a __gc. */
static void set_metatable(lua_State *L, int table) {
    lua_pushliteral(L, "__gc");
    bool has_finaliser = lua_rawget(L, -2) != LUA_TNIL;
    lua_pop(L, 1);
    if (has_finaliser)
        error_raise(L, ISO_E_INVALID, "an upvalue's metatable has __gc, which isolates do not allow");
    lua_setmetatable(L, table);
}

static void unpack_table(struct unpacker *unpacker, uint32_t pairs) {
    lua_State *L = unpacker->L;
    lua_newtable(L);
    assign_number(unpacker);
    enum table_kind kind = (enum table_kind)next_integer(unpacker);
    if (kind != TABLE_UNMARKED)
        table_kind_set(L, -1, kind);
    unpack(unpacker);
    if (lua_istable(L, -1))
        set_metatable(L, -2);
    else
        lua_pop(L, 1);
    for (uint32_t pair = 0; pair < pairs; pair++) {
        unpack(unpacker);
        unpack(unpacker);
        lua_rawset(L, -3);
    }
}

/* This cannot yield: require_rest has already loaded every module that is not built in. */
static void unpack_module(struct unpacker *unpacker) {
    lua_State *L = unpacker->L;
    lua_pushcfunction(L, modules_require);
    unpack(unpacker);
    lua_call(L, 1, 1);
}

static void unpack_node(struct unpacker *unpacker, uint32_t size) {
    lua_State *L = unpacker->L;
    luaL_checkstack(L, STACK_SLOTS_PER_LEVEL, NULL);
    switch ((enum closure_node)next_integer(unpacker)) {
    case NODE_FUNCTION:
        unpack_function(unpacker, (int)size - 2);
        break;
    case NODE_TABLE:
        unpack_table(unpacker, (size - 3) / 2);
        break;
    case NODE_ERROR:
        unpack_table(unpacker, (size - 3) / 2);
        error_adopt(L);
        break;
    case NODE_REPEAT:
        lua_rawgeti(L, unpacker->numbered, next_integer(unpacker));
        break;
    case NODE_GLOBALS:
        lua_pushglobaltable(L);
        break;
    case NODE_MODULE:
        unpack_module(unpacker);
        break;
    case NODE_FIELD:
        unpack_module(unpacker);
        unpack(unpacker);
        lua_gettable(L, -2);
        if (!lua_isfunction(L, -1))
            error_raise(L, ISO_E_INVALID, "an upvalue is a built-in function with state of its own");
        lua_replace(L, -2);
        break;
    case NODE_C_FUNCTION: {
        lua_CFunction address;
        memcpy((void *)&address, next_token(unpacker).bytes, sizeof address);
        lua_pushcfunction(L, address);
        break;
    }
    case NODE_PLAIN_DATA: {
        struct token data = next_token(unpacker);
        struct object header;
        memcpy(&header, data.bytes, sizeof header);
        memcpy(object_new(L, header.class, data.size, 0), data.bytes, data.size);
        break;
    }
    default:
        codec_decode_next(L, &unpacker->reader);
    }
}

static void unpack(struct unpacker *unpacker) {
    script_checkpoint(unpacker->L);
    struct reader before = unpacker->reader;
    struct token token = next_token(unpacker);
    if (token.type == TOKEN_ARRAY) {
        unpack_node(unpacker, token.size);
    } else if (token.type == TOKEN_NIL) {
        lua_pushnil(unpacker->L);
    } else {
        codec_decode_next(unpacker->L, &before);
    }
}

static void push_root(lua_State *L, const struct closure *closure) {
    luaL_checkstack(L, STACK_SLOTS_PER_LEVEL, NULL);
    lua_newtable(L);
    struct unpacker unpacker = {L, reader_of(closure->data, closure->size), lua_gettop(L), 0};
    next_token(&unpacker);
    unpack(&unpacker);
    lua_replace(L, -2);
}

/* Requires the modules named from offset `at` on, any of which may suspend. Then calls the root function. */
static int require_rest(lua_State *L, int status, lua_KContext at) {
    const struct closure *closure = lua_touserdata(L, lua_upvalueindex(1));
    struct reader names = reader_of(closure->data + at, closure->size - (size_t)at);
    while (reader_left(&names)) {
        luaL_checkstack(L, STACK_SLOTS_PER_LEVEL, NULL);
        lua_pushcfunction(L, modules_require);
        codec_decode_next(L, &names);
        lua_callk(L, 1, 0, names.at - closure->data, require_rest);
    }
    push_root(L, closure);
    lua_insert(L, 1);
    lua_callk(L, lua_gettop(L) - 1, LUA_MULTRET, 0, continue_return_all);
    return continue_return_all(L, status, 0);
}

static int require_then_call(lua_State *L) {
    const struct closure *closure = lua_touserdata(L, lua_upvalueindex(1));
    return require_rest(L, LUA_OK, (lua_KContext)closure->modules_at);
}

void closure_push(lua_State *L, const struct closure *closure) {
    if (closure->modules_at == closure->size) {
        push_root(L, closure);
        return;
    }
    lua_pushlightuserdata(L, (void *)closure);
    lua_pushcclosure(L, require_then_call, 1);
}
