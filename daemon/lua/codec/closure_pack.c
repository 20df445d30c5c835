#include "daemon/lua/codec/closure.h"
#include "daemon/lua/codec/closure_format.h"
#include "daemon/lua/codec/codec.h"
#include "daemon/lua/codec/value_path.h"
#include "daemon/lua/stdlib/modules.h"
#include "daemon/lua/vm/scratch.h"
#include "daemon/lua/vm/script.h"
#include "daemon/lua/vm/source.h"
#include "daemon/lua/vm/table_kind.h"
#include "proto/utf8.h"
#include "proto/writer.h"

#include <stdlib.h>

enum {
    STACK_SLOTS_PER_LEVEL = 10,
    MAX_DEPTH = 500,    /* of nested functions and tables; it bounds the C stack in parent and child */
    MAX_UPVALUES = 256, /* Lua's own limit, rounded up */
    MSGPACK_ARRAY32 = 0xdd,
    MSGPACK_BIN32 = 0xc6,
};

struct packer {
    lua_State *L;
    struct buffer *out;
    size_t referenced_size, limit;
    const char *function;
    /* Stack indices of tables. `seen` maps a table or function to its number, a module to its name, and an
     * upvalue to the first function that has it. `needed` is the set of the script's modules that were
     * reached. */
    int seen, needed, globals;
    lua_Integer count;
    int depth;
};

static _Noreturn __attribute__((cold, noinline)) void
raise_uncopyable(const struct packer *packer, const struct value_path *path, const char *what) {
    if (!path)
        error_raise(packer->L, ISO_E_INVALID,
                    "%s: argument 1 is %s, which cannot be copied to another isolate", packer->function,
                    what);
    error_raise(packer->L, ISO_E_INVALID, "%s: upvalue '%s' is %s, which cannot be copied to another isolate",
                packer->function, value_path_text(packer->L, path).text, what);
}

static void check_size(const struct packer *packer, size_t size) {
    if (packer->out->size + packer->referenced_size + size > packer->limit)
        error_raise(packer->L, ISO_E_TOO_LARGE,
                    "%s: the function and its upvalues are larger than the limit message_size (%zu bytes)",
                    packer->function, packer->limit);
    if (packer->out->failed)
        error_raise(packer->L, ISO_E_LIMIT, "%s: out of memory", packer->function);
}

static void begin_node(struct packer *packer, enum closure_node kind, size_t fields) {
    write_array(packer->out, 1 + fields);
    write_uint(packer->out, kind);
}

/* Writes a msgpack header whose count close_header fills in. Returns the offset of the contents. */
static size_t open_header(struct packer *packer, uint8_t form) {
    buffer_append(packer->out, (uint8_t[5]){form}, 5);
    return packer->out->size;
}

static void close_header(struct packer *packer, size_t contents, size_t count) {
    check_size(packer, 0);
    memcpy(packer->out->data + contents - 4, &(uint32_t){htobe32((uint32_t)count)}, 4);
}

static void write_string_at(struct packer *packer, int index) {
    size_t size;
    const char *text = lua_tolstring(packer->L, index, &size);
    check_size(packer, size);
    write_str(packer->out, text, size);
}

static void assign_number(struct packer *packer, int index) {
    lua_pushvalue(packer->L, index);
    lua_pushinteger(packer->L, ++packer->count);
    lua_rawset(packer->L, packer->seen);
}

static void pack(struct packer *packer, int index, const struct value_path *path);

static void pack_lua_function(struct packer *packer, int index, int upvalues, const struct value_path *path) {
    lua_State *L = packer->L;
    assign_number(packer, index);
    lua_Integer number = packer->count;
    begin_node(packer, NODE_FUNCTION, 1 + (size_t)upvalues);
    size_t code = open_header(packer, MSGPACK_BIN32);
    lua_pushvalue(L, index);
    source_dump(L, packer->out);
    close_header(packer, code, packer->out->size - code);

    int top = lua_gettop(L);
    for (int upvalue = 1; upvalue <= upvalues; upvalue++, lua_settop(L, top)) {
        const void *identity = lua_upvalueid(L, index, upvalue);
        if (lua_rawgetp(L, packer->seen, identity) != LUA_TNIL) {
            begin_node(packer, NODE_SHARED, 2);
            write_int(packer->out, lua_tointeger(L, -1) / MAX_UPVALUES);
            write_int(packer->out, lua_tointeger(L, -1) % MAX_UPVALUES);
            continue;
        }
        lua_pushinteger(L, number * MAX_UPVALUES + upvalue);
        lua_rawsetp(L, packer->seen, identity);
        struct value_path inside = {
            .parent = path, .step = STEP_INTO_UPVALUE, .name = lua_getupvalue(L, index, upvalue)};
        pack(packer, lua_gettop(L), &inside);
    }
}

/* Packs the function by name if it is a field of a built-in module. The caller restores the stack. */
static bool pack_builtin_field(struct packer *packer, int index) {
    lua_State *L = packer->L;
    modules_push_loaded(L);
    int name = lua_gettop(L) + 1, module = name + 1, field = name + 2;
    for (lua_pushnil(L); lua_next(L, name - 1); lua_settop(L, name)) {
        if (!modules_is_builtin(lua_tostring(L, name)))
            continue;
        for (lua_pushnil(L); lua_next(L, module); lua_settop(L, field)) {
            if (lua_rawequal(L, -1, index) && lua_type(L, field) == LUA_TSTRING) {
                begin_node(packer, NODE_FIELD, 2);
                write_string_at(packer, name);
                write_string_at(packer, field);
                return true;
            }
        }
    }
    return false;
}

static void pack_function(struct packer *packer, int index, const struct value_path *path) {
    lua_State *L = packer->L;
    lua_Debug info;
    lua_pushvalue(L, index);
    lua_getinfo(L, ">Su", &info);
    lua_CFunction address = lua_tocfunction(L, index);
    if (address && info.nups == 0) {
        begin_node(packer, NODE_C_FUNCTION, 1);
        write_bin(packer->out, (const void *)&address, sizeof address);
    } else if (!address && strncmp(info.source, "=isoport", strlen("=isoport")) != 0) {
        pack_lua_function(packer, index, info.nups, path);
    } else if (!pack_builtin_field(packer, index)) {
        raise_uncopyable(packer, path, "a built-in function with state of its own");
    }
}

static bool is_index_key(lua_State *L, int key) {
    return lua_type(L, key) == LUA_TSTRING && strcmp(lua_tostring(L, key), "__index") == 0;
}

static void pack_table(struct packer *packer, int table, const struct value_path *path) {
    lua_State *L = packer->L;
    assign_number(packer, table);
    size_t contents = open_header(packer, MSGPACK_ARRAY32), count = 3;
    bool is_error = error_test(L, table);
    enum table_kind kind = table_kind_of(L, table);
    if (kind == TABLE_LOCAL)
        raise_uncopyable(packer, path, table_kind_push_noun(L, table));
    write_uint(packer->out, is_error ? NODE_ERROR : NODE_TABLE);
    write_uint(packer->out, kind);
    if (luaL_getmetafield(L, table, "__gc") != LUA_TNIL)
        raise_uncopyable(packer, path, "a table whose metatable has __gc");
    if (is_error || kind != TABLE_UNMARKED || !lua_getmetatable(L, table))
        lua_pushnil(L);
    pack(packer, lua_gettop(L), &(struct value_path){.parent = path, .step = STEP_INTO_METATABLE});

    int key = lua_gettop(L) + 1;
    for (lua_pushnil(L); lua_next(L, table); lua_settop(L, key), count += 2) {
        struct value_path inside = {
            .parent = path, .table = lua_topointer(L, table), .step = STEP_INTO_KEY, .key = key};
        pack(packer, key, &inside);
        inside.step = STEP_INTO_FIELD;
        if (is_index_key(L, key))
            inside.table = NULL; /* allows the common cycle Class.__index = Class */
        pack(packer, key + 1, &inside);
    }
    close_header(packer, contents, count);
}

/* Packs a table or a function. One that is reached twice is packed once, and so keeps its identity. */
static void pack_reference(struct packer *packer, int index, const struct value_path *path) {
    lua_State *L = packer->L;
    if (lua_rawequal(L, index, packer->globals)) {
        begin_node(packer, NODE_GLOBALS, 0);
        return;
    }
    luaL_checkstack(L, STACK_SLOTS_PER_LEVEL, NULL);
    int top = lua_gettop(L);
    lua_pushvalue(L, index);
    int known = lua_rawget(L, packer->seen);
    const char *problem = lua_istable(L, index) ? value_path_check(path, lua_topointer(L, index)) : NULL;
    if (++packer->depth > MAX_DEPTH)
        problem = "more than 500 functions and tables deep";
    if (problem)
        raise_uncopyable(packer, path, problem);

    if (known == LUA_TSTRING) {
        begin_node(packer, NODE_MODULE, 1);
        write_string_at(packer, -1);
        if (!modules_is_builtin(lua_tostring(L, -1))) {
            lua_pushboolean(L, true);
            lua_rawset(L, packer->needed);
        }
    } else if (known == LUA_TNUMBER) {
        begin_node(packer, NODE_REPEAT, 1);
        write_int(packer->out, lua_tointeger(L, -1));
    } else if (lua_istable(L, index)) {
        pack_table(packer, index, path);
    } else {
        pack_function(packer, index, path);
    }
    packer->depth--;
    lua_settop(L, top);
}

static void pack_object(struct packer *packer, int index, const struct value_path *path) {
    const struct object *object = object_at(packer->L, index);
    if (object && object->class->is_plain_data) {
        begin_node(packer, NODE_PLAIN_DATA, 1);
        write_bin(packer->out, object, lua_rawlen(packer->L, index));
        return;
    }
    begin_node(packer, NODE_MESSAGE, 1);
    if (null_test(packer->L, index))
        write_nil(packer->out);
    else if (!object || !codec_write_object(packer->out, object, &packer->referenced_size))
        raise_uncopyable(packer, path, error_describe(packer->L, index));
}

/* `index` is absolute. */
static void pack(struct packer *packer, int index, const struct value_path *path) {
    lua_State *L = packer->L;
    script_checkpoint(L);
    int type = lua_type(L, index);
    if (type == LUA_TTABLE || type == LUA_TFUNCTION) {
        pack_reference(packer, index, path);
    } else if (type == LUA_TSTRING) {
        write_string_at(packer, index);
        if (!utf8_is_valid(lua_tostring(L, index), lua_rawlen(L, index)))
            raise_uncopyable(packer, path, "a string that is not UTF-8 (wrap it in iso.bytes)");
    } else if (lua_isinteger(L, index)) {
        write_int(packer->out, lua_tointeger(L, index));
    } else if (type == LUA_TNUMBER) {
        write_float(packer->out, lua_tonumber(L, index));
    } else if (type == LUA_TBOOLEAN) {
        write_bool(packer->out, lua_toboolean(L, index));
    } else if (type == LUA_TNIL) {
        write_nil(packer->out);
    } else {
        pack_object(packer, index, path);
    }
    check_size(packer, 0);
}

static void push_module_names(lua_State *L) {
    lua_createtable(L, 0, 8);
    modules_push_loaded(L);
    for (lua_pushnil(L); lua_next(L, -2);) {
        if (lua_istable(L, -1) || lua_isfunction(L, -1)) {
            lua_pushvalue(L, -2);
            lua_rawset(L, -5);
        } else {
            lua_pop(L, 1);
        }
    }
    lua_pop(L, 1);
}

static void refund_and_free(struct closure *closure) {
    account_refund(closure->account, sizeof *closure + closure->size + closure->referenced_size);
    account_release(closure->account);
    free(closure);
}

static void release_untaken(lua_State *L, void *closure) {
    (void)L;
    refund_and_free(closure);
}

static struct closure *closure_new(const struct packer *packer, size_t modules_at) {
    struct account *account = script_isolate(packer->L)->actor.account;
    size_t size = packer->out->size, cost = sizeof(struct closure) + size + packer->referenced_size;
    struct fault fault;
    if (!account_has_room(account, cost)) {
        int code = account_refuse(account, &fault);
        error_raise(packer->L, code, "%s: %s", packer->function, fault.text);
    }
    struct closure *closure = malloc(sizeof *closure + size);
    if (!closure)
        error_raise(packer->L, ISO_E_LIMIT, "%s: out of memory", packer->function);
    *closure = (struct closure){account_retain(account), size, packer->referenced_size, modules_at};
    memcpy(closure->data, packer->out->data, size);
    account_charge(account, cost);
    return closure;
}

void closure_pack(lua_State *L, int index, const char *function) {
    index = lua_absindex(L, index);
    luaL_checkstack(L, STACK_SLOTS_PER_LEVEL, NULL);
    struct gc_guard *guard = gc_guard_push(L, release_untaken);
    int top = lua_gettop(L);
    push_module_names(L);
    lua_newtable(L);
    lua_pushglobaltable(L);
    struct packer packer = {.L = L,
                            .out = scratch_take(SCRATCH_VALUE),
                            .limit = script_isolate(L)->actor.broker->limits.message_size,
                            .function = function,
                            .seen = top + 1,
                            .needed = top + 2,
                            .globals = top + 3};
    size_t contents = open_header(&packer, MSGPACK_ARRAY32), count = 1;
    pack(&packer, index, NULL);
    size_t modules_at = packer.out->size;
    for (lua_pushnil(L); lua_next(L, packer.needed); lua_pop(L, 1), count++)
        write_string_at(&packer, -2);
    close_header(&packer, contents, count);
    guard->resource = closure_new(&packer, modules_at);
    lua_settop(L, top);
}

struct closure *closure_take(lua_State *L, int index) {
    struct gc_guard *guard = lua_touserdata(L, index);
    struct closure *closure = guard->resource;
    guard->resource = NULL;
    value_retain(closure_value(closure)); /* not earlier, because retaining hands over its sockets */
    return closure;
}

void closure_refuse(struct closure *closure) {
    if (closure)
        value_notify_attachments(closure_value(closure), ATTACHMENT_REFUSED);
}

void closure_free(struct closure *closure) {
    if (!closure)
        return;
    value_release(closure_value(closure));
    refund_and_free(closure);
}
