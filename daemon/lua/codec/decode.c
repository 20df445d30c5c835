/* Decodes msgpack into Lua values. All input has been validated, or was encoded by the daemon itself. */
#include "daemon/lua/codec/bytes.h"
#include "daemon/lua/codec/codec.h"
#include "daemon/lua/codec/collisions.h"
#include "daemon/lua/codec/descriptor_value.h"
#include "daemon/lua/codec/scalars.h"
#include "daemon/lua/codec/socket_value.h"
#include "daemon/lua/vm/table_kind.h"

#include "proto/reader_inline.h"

#include <math.h>

enum { STACK_SLOTS_PER_LEVEL = 8 };

/* A byte of msgpack becomes at most this many bytes of heap. An empty table in an array comes nearest. */
enum { MAX_EXPANSION = 128 };

/* A decoded message must leave one part in so many of the memory limit free, for the code that takes it. */
enum { SPARE_PARTS = 64 };

struct decoder {
    lua_State *L;
    struct reader reader;
    /* Inside a map that is decoded as TABLE_PAIRS, every map is. A key that does not fit is found part-way,
     * and the map is then read again, so without this rule 30 nested maps could be read 2^30 times. */
    bool in_pairs;
    uint32_t collisions;
};

static void push_array(struct decoder *decoder, uint32_t length);
static void push_map(struct decoder *decoder, uint32_t pairs);

static inline __attribute__((always_inline)) void push_token(struct decoder *decoder,
                                                             const struct token *token) {
    lua_State *L = decoder->L;
    struct blob *blob;
    switch (token->type) {
    case TOKEN_NIL:
        null_push(L);
        break;
    case TOKEN_BOOL:
        lua_pushboolean(L, token->boolean);
        break;
    case TOKEN_UINT:
        scalars_push_uint(L, token->uint);
        break;
    case TOKEN_NEGATIVE:
        lua_pushinteger(L, token->negative);
        break;
    case TOKEN_FLOAT:
        lua_pushnumber(L, token->real);
        break;
    case TOKEN_STR:
        lua_pushlstring(L, (const char *)token->bytes, token->size);
        break;
    case TOKEN_BIN:
        bytes_push_received(L, token->bytes, token->size);
        break;
    case TOKEN_EXT:
        if ((blob = blob_of_token(token)))
            bytes_push_blob(L, blob);
        else if (attachment_of_token(token))
            socket_value_receive(L, attachment_of_token(token));
        else if (descriptor_of_token(token) >= 0)
            descriptor_value_push(L, descriptor_of_token(token));
        else
            scalars_push_ext(L, token->ext_type, token->bytes, token->size);
        break;
    case TOKEN_PORT:
        scalars_push_port(L, token->uint);
        break;
    case TOKEN_CAPABILITY:
        scalars_push_capability(L, token->uint);
        break;
    case TOKEN_ARRAY:
        push_array(decoder, token->size);
        break;
    case TOKEN_MAP:
        push_map(decoder, token->size);
        break;
    }
}

static void push_next(struct decoder *decoder) {
    struct token token;
    reader_next_inline(&decoder->reader, &token);
    push_token(decoder, &token);
}

static void push_next_or_nil(struct decoder *decoder) {
    struct token token;
    reader_next(&decoder->reader, &token);
    if (token.type == TOKEN_NIL)
        lua_pushnil(decoder->L);
    else
        push_token(decoder, &token);
}

static void push_elements(struct decoder *decoder, uint32_t length) {
    lua_State *L = decoder->L;
    luaL_checkstack(L, STACK_SLOTS_PER_LEVEL, NULL);
    lua_createtable(L, (int)length, 0);
    for (lua_Integer position = 1; position <= length; position++) {
        script_checkpoint(L);
        push_next(decoder);
        lua_rawseti(L, -2, position);
    }
}

static void push_array(struct decoder *decoder, uint32_t length) {
    push_elements(decoder, length);
    table_kind_set(decoder->L, -1, TABLE_RECEIVED_ARRAY);
}

static void push_pairs(struct decoder *decoder, uint32_t pairs) {
    lua_State *L = decoder->L;
    bool was_in_pairs = decoder->in_pairs;
    decoder->in_pairs = true;
    lua_createtable(L, (int)pairs, 0);
    for (lua_Integer position = 1; position <= pairs; position++) {
        push_elements(decoder, 2);
        lua_rawseti(L, -2, position);
    }
    table_kind_set(L, -1, TABLE_PAIRS);
    decoder->in_pairs = was_in_pairs;
}

/* Hashes a key to one of 64 bits. If that bit has not been seen, the key is new, and needs no lookup. */
static uint64_t key_bit(const struct token *key) {
    if (key->type != TOKEN_STR || key->size == 0)
        return 1;
    return (uint64_t)1 << ((key->size * 7 + key->bytes[0] * 3 + key->bytes[key->size - 1]) & 63);
}

/* Whether the key on top of the stack is new to the table below it, and would be stored unchanged. */
static bool key_fits(lua_State *L, const struct token *key, uint64_t *bits_seen) {
    lua_Integer whole;
    if (key->type == TOKEN_FLOAT &&
        (isnan(key->real) || (floor(key->real) == key->real && lua_numbertointeger(key->real, &whole))))
        return false;
    uint64_t bit = key_bit(key);
    if (!(*bits_seen & bit)) {
        *bits_seen |= bit;
        return true;
    }
    lua_pushvalue(L, -1);
    bool is_new = lua_rawget(L, -3) == LUA_TNIL;
    lua_pop(L, 1);
    return is_new;
}

/* Decodes a map as an ordinary table. If a key does not fit, it pushes nothing and returns false. */
static bool push_table(struct decoder *decoder, uint32_t pairs) {
    lua_State *L = decoder->L;
    uint64_t bits_seen = 0;
    bool has_only_positions = pairs > 0;
    lua_createtable(L, 0, (int)pairs);
    for (uint32_t pair = 0; pair < pairs; pair++) {
        struct token key;
        script_checkpoint(L);
        reader_next(&decoder->reader, &key);
        push_token(decoder, &key);
        if (!key_fits(L, &key, &bits_seen)) {
            lua_pop(L, 2);
            return false;
        }
        has_only_positions &= key.type == TOKEN_UINT;
        push_next(decoder);
        lua_rawset(L, -3);
    }
    if (has_only_positions)
        table_kind_set(L, -1, TABLE_MAP);
    return true;
}

static bool can_afford_table(struct decoder *decoder, uint32_t pairs) {
    if (pairs <= COLLISIONS_HARMLESS_PAIRS)
        return true;
    uint64_t total = decoder->collisions + collisions_count(decoder->reader, pairs);
    if (total > COLLISIONS_MAX_PER_MESSAGE)
        return false;
    decoder->collisions = (uint32_t)total;
    return true;
}

static void push_map(struct decoder *decoder, uint32_t pairs) {
    struct reader start = decoder->reader;
    luaL_checkstack(decoder->L, STACK_SLOTS_PER_LEVEL, NULL);
    if (!decoder->in_pairs && can_afford_table(decoder, pairs) && push_table(decoder, pairs))
        return;
    decoder->reader = start;
    push_pairs(decoder, pairs);
}

void codec_decode(lua_State *L, struct value value) {
    push_next_or_nil(&(struct decoder){.L = L, .reader = reader_of(value.data, value.size)});
}

size_t codec_spare_memory(lua_State *L) {
    return script_isolate(L)->memory_limit / SPARE_PARTS;
}

struct decoding {
    codec_decoder *decode;
    struct value value;
};

static int run_decoding(lua_State *L) {
    const struct decoding *decoding = lua_touserdata(L, 1);
    return decoding->decode(L, decoding->value);
}

/* Returns the number of values that it has pushed, or -1 if they do not fit.
 *
 * A value that is sure to be smaller than the spare part is never to blame. If even that does not fit, the
 * script has filled its own heap, and should end instead of refusing every message from then on. */
static inline int decode_within_limit(lua_State *L, codec_decoder *decode, struct value value) {
    size_t spare = codec_spare_memory(L);
    if ((uint64_t)value.size * MAX_EXPANSION + value.referenced_size <= spare)
        return decode(L, value);
    return script_call_within_limit(L, run_decoding, &(struct decoding){decode, value}, spare);
}

static int decode_one(lua_State *L, struct value value) {
    codec_decode(L, value);
    return 1;
}

bool codec_try_decode(lua_State *L, struct value value) {
    return decode_within_limit(L, decode_one, value) >= 0;
}

void codec_explain_too_large(lua_State *L, struct value value, const char *what, struct fault *fault) {
    fault_format(fault, ISO_E_TOO_LARGE,
                 "%s of %zu bytes does not fit, as Lua values, in the free memory of %s (limit "
                 "isolate_memory, %zu bytes); send it in parts, or raise the limit",
                 what, (size_t)value.size + value.referenced_size, actor_title(script_actor(L)).text,
                 script_isolate(L)->memory_limit);
}

int codec_decode_or_raise(lua_State *L, codec_decoder *decode, struct value value, const char *function,
                          const char *what) {
    int count = decode_within_limit(L, decode, value);
    if (count >= 0)
        return count;
    struct fault fault;
    codec_explain_too_large(L, value, what, &fault);
    error_raise(L, fault.code, "%s: %s", function, fault.text);
}

int codec_decode_list(lua_State *L, struct value value) {
    struct decoder decoder = {.L = L, .reader = reader_of(value.data, value.size)};
    struct token list;
    if (!reader_expect(&decoder.reader, &list, TOKEN_ARRAY))
        return 0;
    luaL_checkstack(L, (int)list.size + STACK_SLOTS_PER_LEVEL, "too many values");
    for (uint32_t count = 0; count < list.size; count++)
        push_next_or_nil(&decoder);
    return (int)list.size;
}

void codec_decode_next(lua_State *L, struct reader *reader) {
    struct decoder decoder = {.L = L, .reader = *reader};
    push_next(&decoder);
    *reader = decoder.reader;
}
