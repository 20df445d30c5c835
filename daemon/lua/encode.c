/* Lua values to msgpack. It reads tables raw, so no script code runs, and the scratch buffer stays its own.
 */
#include "daemon/lua/bytes.h"
#include "daemon/lua/net_value.h"
#include "daemon/lua/scratch.h"
#include "daemon/lua/shape.h"
#include "daemon/lua/state.h"
#include "daemon/lua/trail.h"
#include "daemon/lua/values.h"
#include "proto/utf8.h"
#include "proto/writer.h"

enum { SLOTS_FOR_A_LEVEL = 6, LARGEST_SHORT_MAP = 15 };

struct encoder {
    lua_State *L;
    struct buffer *out;
    size_t shared_size, limit;
    const char *what;
    bool is_flat;
};

static _Noreturn __attribute__((cold, noinline)) void
refuse(const struct encoder *encoder, const struct trail *trail, const char *thing, const char *advice) {
    if (!trail)
        error_raise(encoder->L, ISO_E_INVALID, "%s is %s, which cannot be sent%s", encoder->what, thing,
                    advice);
    error_raise(encoder->L, ISO_E_INVALID, "%s has %s at %s, which cannot be sent%s", encoder->what, thing,
                trail_text(encoder->L, trail).text, advice);
}

/* Asked at every value, because a few tables that share their children can stand for terabytes. */
static inline void need_room(const struct encoder *encoder, uint64_t size) {
    if (encoder->out->size + encoder->shared_size + size > encoder->limit)
        error_raise(encoder->L, ISO_E_TOO_LARGE,
                    "%s is larger than the limit message_size (%zu bytes); send it in parts", encoder->what,
                    encoder->limit);
    if (encoder->out->failed)
        error_raise(encoder->L, ISO_E_LIMIT, "%s could not be copied: out of memory", encoder->what);
}

static bool write_socket(struct buffer *out, const struct socket_value *socket, size_t *shared_size) {
    if (!socket || !socket_value_is_open(socket))
        return false;
    *shared_size += write_attachment(out, &socket->handle->attachment);
    return true;
}

bool values_write_object(struct buffer *out, const struct object *object, size_t *shared_size) {
    struct bytes bytes;
    if (object->class == &port_class) {
        write_port(out, ((const struct interned *)object)->id);
    } else if (object->class->write) {
        object->class->write(out, object);
    } else if (!bytes_of(object, &bytes)) {
        return shared_size && write_socket(out, socket_value_of(object), shared_size);
    } else if (bytes.blob && shared_size) {
        *shared_size += write_blob(out, bytes.blob);
    } else {
        write_bin(out, bytes.data, bytes.size);
    }
    return true;
}

static void encode_table(struct encoder *encoder, int table, const struct trail *trail);

static __attribute__((noinline)) void encode_object(struct encoder *encoder, int index,
                                                    const struct trail *trail) {
    const struct object *object = lua_touserdata(encoder->L, index);
    size_t start = encoder->out->size;
    if (!values_write_object(encoder->out, object, encoder->is_flat ? NULL : &encoder->shared_size))
        refuse(encoder, trail, object->class->noun,
               socket_value_of(object) && !encoder->is_flat ? " once it is closed or handed over" : "");
    need_room(encoder, 0);
    /* One that is sent as a map counts as a level. */
    struct reader written = reader_of(encoder->out->data + start, encoder->out->size - start);
    struct token token;
    const char *problem;
    if (reader_next(&written, &token) && token_children(&token) && (problem = trail_forbids(trail, object)))
        refuse(encoder, trail, problem, "");
}

/* `index` is absolute. Inline, so that a scalar costs no call. */
static inline __attribute__((always_inline)) void encode(struct encoder *encoder, int index,
                                                         const struct trail *trail) {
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
        need_room(encoder, size);
        if (!utf8_is_valid(text, size))
            refuse(encoder, trail, "a string that is not UTF-8", "; wrap it in iso.bytes");
        write_str(encoder->out, text, size);
        break;
    }
    case LUA_TBOOLEAN:
        write_bool(encoder->out, lua_toboolean(L, index));
        break;
    case LUA_TTABLE:
        encode_table(encoder, index, trail);
        break;
    case LUA_TUSERDATA:
        encode_object(encoder, index, trail);
        break;
    default:
        if (!lua_isnoneornil(L, index) && !null_test(L, index))
            refuse(encoder, trail, error_describe(L, index), "");
        write_nil(encoder->out);
    }
    need_room(encoder, 0);
}

/* A table does not know how many pairs it has, so the header is written last, over one byte kept for it. */
static void finish_map(struct encoder *encoder, size_t start, size_t pairs) {
    struct buffer *out = encoder->out;
    if (pairs <= LARGEST_SHORT_MAP) {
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

static void encode_map(struct encoder *encoder, int table, struct trail *inside) {
    lua_State *L = encoder->L;
    size_t start = encoder->out->size, pairs = 0;
    write_map(encoder->out, 0);
    need_room(encoder, 0);
    int key = inside->key = lua_gettop(L) + 1;
    for (lua_pushnil(L); lua_next(L, table); lua_settop(L, key), pairs++) {
        state_checkpoint(L);
        inside->step = TRAIL_KEY;
        encode(encoder, key, inside);
        inside->step = TRAIL_FIELD;
        encode(encoder, key + 1, inside);
    }
    finish_map(encoder, start, pairs);
}

static void encode_pair(struct encoder *encoder, int pair, const struct trail *trail) {
    if (!lua_istable(encoder->L, pair))
        refuse(encoder, trail, error_describe(encoder->L, pair), " among pairs; each must be {key, value}");
    for (int half = 1; half <= 2; half++) {
        lua_rawgeti(encoder->L, pair, half);
        encode(encoder, pair + half, trail);
    }
}

static void encode_table(struct encoder *encoder, int table, const struct trail *trail) {
    lua_State *L = encoder->L;
    struct trail inside = {.parent = trail, .table = lua_topointer(L, table), .step = TRAIL_ELEMENT};
    const char *problem = trail_forbids(trail, inside.table);
    if (problem)
        refuse(encoder, trail, problem, "");
    luaL_checkstack(L, SLOTS_FOR_A_LEVEL, NULL);
    state_checkpoint(L);

    lua_Unsigned length;
    enum shape shape = shape_as_sent(L, table, &length);
    if (shape == SHAPE_MAP) {
        encode_map(encoder, table, &inside);
        return;
    }
    if (shape == SHAPE_LOCAL)
        refuse(encoder, trail, shape_push_noun(L, table), "");
    int top = lua_gettop(L);
    if (shape == SHAPE_NONE) {
        inside.step = TRAIL_FIELD;
        inside.key = top;
        refuse(encoder, &inside, "a key that is not a position", " in an array; use iso.map");
    }
    need_room(encoder, length);
    if (shape == SHAPE_ARRAY)
        write_array(encoder->out, length);
    else
        write_map(encoder->out, length);
    for (inside.position = 1; (lua_Unsigned)inside.position <= length; inside.position++) {
        state_checkpoint(L);
        lua_rawgeti(L, table, inside.position);
        if (shape == SHAPE_ARRAY)
            encode(encoder, top + 1, &inside);
        else
            encode_pair(encoder, top + 1, &inside);
        lua_settop(L, top);
    }
}

static struct encoder begin(lua_State *L, const char *what) {
    return (struct encoder){.L = L,
                            .out = scratch_take(SCRATCH_VALUE),
                            .limit = state_isolate(L)->actor.broker->limits.message_size,
                            .what = what};
}

static struct value finish(const struct encoder *encoder) {
    need_room(encoder, 0);
    return (struct value){encoder->out->data, encoder->out->size, encoder->shared_size};
}

struct value values_encode(lua_State *L, int index, const char *what) {
    struct encoder encoder = begin(L, what);
    encode(&encoder, lua_absindex(L, index), NULL);
    return finish(&encoder);
}

struct value values_encode_flat(lua_State *L, int index, const char *what) {
    struct encoder encoder = begin(L, what);
    encoder.is_flat = true;
    encode(&encoder, lua_absindex(L, index), NULL);
    return finish(&encoder);
}

struct value values_encode_list(lua_State *L, int first, int count, const char *what) {
    struct encoder encoder = begin(L, what);
    first = lua_absindex(L, first);
    write_array(encoder.out, (size_t)count);
    for (int offset = 0; offset < count; offset++) {
        struct trail place = {.step = TRAIL_ELEMENT, .position = offset + 1};
        encode(&encoder, first + offset, count > 1 ? &place : NULL);
    }
    return finish(&encoder);
}
