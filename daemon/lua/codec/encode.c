/* Encodes Lua values as msgpack. It reads tables raw, so no script code can reuse the scratch buffer. */
#include "daemon/lua/codec/bytes.h"
#include "daemon/lua/codec/codec.h"
#include "daemon/lua/codec/descriptor_value.h"
#include "daemon/lua/codec/scalars.h"
#include "daemon/lua/codec/socket_value.h"
#include "daemon/lua/codec/value_path.h"
#include "daemon/lua/vm/scratch.h"
#include "daemon/lua/vm/table_kind.h"
#include "proto/utf8.h"
#include "proto/writer.h"

enum { STACK_SLOTS_PER_LEVEL = 6, MAX_FIXMAP_PAIRS = 15 };

struct encoder {
    lua_State *L;
    struct buffer *out;
    size_t referenced_size, limit;
    const char *what;
    bool is_flat;
};

static _Noreturn __attribute__((cold, noinline)) void raise_unsendable(const struct encoder *encoder,
                                                                       const struct value_path *path,
                                                                       const char *culprit,
                                                                       const char *advice) {
    if (!path)
        error_raise(encoder->L, ISO_E_INVALID, "%s is %s, which cannot be sent%s", encoder->what, culprit,
                    advice);
    error_raise(encoder->L, ISO_E_INVALID, "%s has %s at %s, which cannot be sent%s", encoder->what, culprit,
                value_path_text(encoder->L, path).text, advice);
}

/* This runs for every value, because a few tables that share their children can expand to terabytes. */
static inline void check_size(const struct encoder *encoder, uint64_t size) {
    if (encoder->out->size + encoder->referenced_size + size > encoder->limit)
        error_raise(encoder->L, ISO_E_TOO_LARGE,
                    "%s is larger than the limit message_size (%zu bytes); send it in parts", encoder->what,
                    encoder->limit);
    if (encoder->out->failed)
        error_raise(encoder->L, ISO_E_LIMIT, "%s could not be copied: out of memory", encoder->what);
}

static bool write_socket(struct buffer *out, const struct socket_value *socket, size_t *referenced_size) {
    if (!socket || !socket_value_describe(socket).is_open)
        return false;
    *referenced_size += write_attachment(out, &socket->handle->attachment);
    return true;
}

bool codec_write_object(struct buffer *out, const struct object *object, size_t *referenced_size) {
    struct bytes_view bytes;
    if (object->class == &port_class) {
        write_port(out, ((const struct interned *)object)->id);
    } else if (object->class->write) {
        object->class->write(out, object);
    } else if (object->class == &descriptor_class) {
        if (!referenced_size || descriptor_value_number(object) < 0)
            return false;
        *referenced_size += write_descriptor(out, descriptor_value_number(object));
    } else if (!bytes_of(object, &bytes)) {
        return referenced_size && write_socket(out, socket_value_of(object), referenced_size);
    } else if (bytes.blob && referenced_size) {
        *referenced_size += write_blob(out, bytes.blob);
    } else {
        write_bin(out, bytes.data, bytes.size);
    }
    return true;
}

static void encode_table(struct encoder *encoder, int table, const struct value_path *path);

static __attribute__((noinline)) void encode_object(struct encoder *encoder, int index,
                                                    const struct value_path *path) {
    const struct object *object = lua_touserdata(encoder->L, index);
    size_t start = encoder->out->size;
    if (!codec_write_object(encoder->out, object, encoder->is_flat ? NULL : &encoder->referenced_size))
        raise_unsendable(encoder, path, object->class->noun,
                         encoder->is_flat                     ? ""
                         : socket_value_of(object)            ? " once it is closed or handed over"
                         : object->class == &descriptor_class ? " once it is closed"
                                                              : "");
    check_size(encoder, 0);
    /* An object that is sent as a map or an array counts as a level of nesting. */
    struct reader written = reader_of(encoder->out->data + start, encoder->out->size - start);
    struct token token;
    const char *problem;
    if (reader_next(&written, &token) && token_children(&token) && (problem = value_path_check(path, object)))
        raise_unsendable(encoder, path, problem, "");
}

/* `index` is absolute. Inline, so that a scalar costs no call. */
static inline __attribute__((always_inline)) void encode(struct encoder *encoder, int index,
                                                         const struct value_path *path) {
    lua_State *L = encoder->L;
    switch (lua_type(L, index)) {
    case LUA_TNUMBER:
        if (lua_isinteger(L, index))
            write_int(encoder->out, lua_tointeger(L, index));
        else
            write_float(encoder->out, lua_tonumber(L, index));
        break;
    case LUA_TSTRING: {
        size_t size;
        const char *text = lua_tolstring(L, index, &size);
        check_size(encoder, size);
        if (!utf8_is_valid(text, size))
            raise_unsendable(encoder, path, "a string that is not UTF-8", "; wrap it in iso.bytes");
        write_str(encoder->out, text, size);
        break;
    }
    case LUA_TBOOLEAN:
        write_bool(encoder->out, lua_toboolean(L, index));
        break;
    case LUA_TTABLE:
        encode_table(encoder, index, path);
        break;
    case LUA_TUSERDATA:
        encode_object(encoder, index, path);
        break;
    default:
        if (!lua_isnoneornil(L, index) && !null_test(L, index))
            raise_unsendable(encoder, path, error_describe(L, index), "");
        write_nil(encoder->out);
    }
    check_size(encoder, 0);
}

/* Writes a map's header over the one byte reserved for it, since the count is known only at the end. */
static void finish_map(struct encoder *encoder, size_t start, size_t pairs) {
    struct buffer *out = encoder->out;
    if (pairs <= MAX_FIXMAP_PAIRS) {
        out->data[start] = (uint8_t)(0x80 | pairs);
        return;
    }
    uint8_t header[5];
    size_t end = out->size;
    write_map(out, pairs);
    if (out->failed)
        return;
    size_t header_size = out->size - end;
    memcpy(header, out->data + end, header_size);
    memmove(out->data + start + header_size, out->data + start + 1, end - start - 1);
    memcpy(out->data + start, header, header_size);
    out->size--;
}

static void encode_map(struct encoder *encoder, int table, struct value_path *inside) {
    lua_State *L = encoder->L;
    size_t start = encoder->out->size, pairs = 0;
    write_map(encoder->out, 0);
    check_size(encoder, 0);
    int key = inside->key = lua_gettop(L) + 1;
    for (lua_pushnil(L); lua_next(L, table); lua_settop(L, key), pairs++) {
        script_checkpoint(L);
        inside->step = STEP_INTO_KEY;
        encode(encoder, key, inside);
        inside->step = STEP_INTO_FIELD;
        encode(encoder, key + 1, inside);
    }
    finish_map(encoder, start, pairs);
}

static void encode_pair(struct encoder *encoder, int pair, const struct value_path *path) {
    if (!lua_istable(encoder->L, pair))
        raise_unsendable(encoder, path, error_describe(encoder->L, pair),
                         " among pairs; each must be {key, value}");
    for (int half = 1; half <= 2; half++) {
        lua_rawgeti(encoder->L, pair, half);
        encode(encoder, pair + half, path);
    }
}

static void encode_table(struct encoder *encoder, int table, const struct value_path *path) {
    lua_State *L = encoder->L;
    struct value_path inside = {.parent = path, .table = lua_topointer(L, table), .step = STEP_INTO_ELEMENT};
    const char *problem = value_path_check(path, inside.table);
    if (problem)
        raise_unsendable(encoder, path, problem, "");
    luaL_checkstack(L, STACK_SLOTS_PER_LEVEL, NULL);
    script_checkpoint(L);

    lua_Unsigned length;
    enum table_kind kind = table_kind_as_sent(L, table, &length);
    if (kind == TABLE_MAP) {
        encode_map(encoder, table, &inside);
        return;
    }
    if (kind == TABLE_LOCAL)
        raise_unsendable(encoder, path, table_kind_push_noun(L, table), "");
    int top = lua_gettop(L);
    if (kind == TABLE_UNMARKED) {
        inside.step = STEP_INTO_FIELD;
        inside.key = top;
        raise_unsendable(encoder, &inside, "a key that is not a position", " in an array; use iso.map");
    }
    check_size(encoder, length);
    if (kind == TABLE_ARRAY)
        write_array(encoder->out, length);
    else
        write_map(encoder->out, length);
    for (inside.position = 1; (lua_Unsigned)inside.position <= length; inside.position++) {
        script_checkpoint(L);
        lua_rawgeti(L, table, inside.position);
        if (kind == TABLE_ARRAY)
            encode(encoder, top + 1, &inside);
        else
            encode_pair(encoder, top + 1, &inside);
        lua_settop(L, top);
    }
}

static struct encoder begin(lua_State *L, const char *what) {
    return (struct encoder){.L = L,
                            .out = scratch_take(SCRATCH_VALUE),
                            .limit = script_isolate(L)->actor.broker->limits.message_size,
                            .what = what};
}

static struct value finish(const struct encoder *encoder) {
    check_size(encoder, 0);
    return (struct value){encoder->out->data, encoder->out->size, encoder->referenced_size};
}

struct value codec_encode(lua_State *L, int index, const char *what) {
    struct encoder encoder = begin(L, what);
    encode(&encoder, lua_absindex(L, index), NULL);
    return finish(&encoder);
}

struct value codec_encode_flat(lua_State *L, int index, const char *what) {
    struct encoder encoder = begin(L, what);
    encoder.is_flat = true;
    encode(&encoder, lua_absindex(L, index), NULL);
    return finish(&encoder);
}

struct value codec_encode_list(lua_State *L, int first, int count, const char *what) {
    struct encoder encoder = begin(L, what);
    first = lua_absindex(L, first);
    write_array(encoder.out, (size_t)count);
    for (int offset = 0; offset < count; offset++) {
        struct value_path element = {.step = STEP_INTO_ELEMENT, .position = offset + 1};
        encode(&encoder, first + offset, count > 1 ? &element : NULL);
    }
    return finish(&encoder);
}
