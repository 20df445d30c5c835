/* iso.array, iso.map, iso.type and the module "isoport.json". */
#include "daemon/lua/api/functions.h"
#include "daemon/lua/codec/bytes.h"
#include "daemon/lua/codec/codec.h"
#include "daemon/lua/vm/scratch.h"
#include "daemon/lua/vm/table_kind.h"
#include "proto/json.h"

enum { JSON_PIECE = 64 << 10 };

static int declare_kind(lua_State *L, const char *function, enum table_kind kind) {
    if (lua_isnone(L, 1))
        lua_newtable(L);
    expect_table(L, 1, function, "argument 1");
    enum table_kind before = table_kind_of(L, 1);
    if (before == TABLE_LOCAL || (before == TABLE_UNMARKED && lua_getmetatable(L, 1)))
        error_raise(L, ISO_E_INVALID, "%s: argument 1 has a metatable; pass a plain table", function);
    table_kind_set(L, 1, kind);
    lua_settop(L, 1);
    return 1;
}

int values_array(lua_State *L) {
    return declare_kind(L, "iso.array", TABLE_ARRAY);
}

int values_map(lua_State *L) {
    return declare_kind(L, "iso.map", TABLE_MAP);
}

int values_type(lua_State *L) {
    lua_settop(L, 1);
    const char *name = luaL_typename(L, 1);
    if (error_test(L, 1)) {
        name = "error";
    } else if (lua_istable(L, 1) && table_kind_of(L, 1) == TABLE_LOCAL) {
        return luaL_getmetafield(L, 1, "__name") != LUA_TNIL;
    } else if (lua_istable(L, 1)) {
        enum table_kind kind = table_kind_as_sent(L, 1, &(lua_Unsigned){0});
        name = kind == TABLE_MAP ? "map" : kind == TABLE_PAIRS ? "pairs" : "array";
    } else if (object_at(L, 1)) {
        name = class_name(object_at(L, 1)->class);
    } else if (null_test(L, 1)) {
        name = "null";
    }
    lua_pushstring(L, name);
    return 1;
}

static int json_encode(lua_State *L) {
    struct value value = codec_encode_flat(L, 1, "iso.json.encode: the value");
    struct buffer *text = scratch_take(SCRATCH_TEXT);
    struct fault fault;
    if (json_from_message(text, value.data, value.size, &fault) < 0)
        error_raise(L, fault.code, "iso.json.encode: %s", fault.text);
    lua_pushlstring(L, (const char *)text->data, text->size);
    return 1;
}

struct json_input {
    struct bytes_view rest;
    struct isolate *isolate;
};

/* Feeds the JSON parser in pieces, so that a kill need not wait for the end of a long text. */
static ssize_t next_piece(void *context, const char **text, struct fault *fault) {
    struct json_input *input = context;
    if (isolate_has_ended(input->isolate))
        return fault_set(fault, ISO_E_CLOSED, "the isolate has ended");
    size_t size = input->rest.size < JSON_PIECE ? input->rest.size : JSON_PIECE;
    *text = (const char *)input->rest.data;
    input->rest.data += size;
    input->rest.size -= size;
    return (ssize_t)size;
}

static int json_decode(lua_State *L) {
    struct json_input input = {bytes_expect_text(L, 1, "iso.json.decode", "argument 1 (text)"),
                               script_isolate(L)};
    struct buffer *message = scratch_take(SCRATCH_VALUE);
    struct json_stream stream;
    struct fault fault;
    json_stream_init(&stream, next_piece, &input, input.isolate->actor.broker->limits.message_size);
    int result = json_stream_next(&stream, message, &fault);
    if (result == 0)
        result = fault_set(&fault, ISO_E_INVALID, "the text holds no value");
    else if (result > 0)
        result = json_stream_expect_end(&stream, &fault);
    json_stream_deinit(&stream);
    script_checkpoint(L);
    if (result < 0)
        error_raise(L, result, "iso.json.decode: %s", fault.text);
    codec_decode(L, value_of_buffer(message));
    return 1;
}

int values_open_json(lua_State *L) {
    static const luaL_Reg functions[] = {{"encode", json_encode}, {"decode", json_decode}, {0}};
    luaL_newlib(L, functions);
    return 1;
}
