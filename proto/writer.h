/* Writes msgpack to a buffer, through msgpack-c's packer. An allocation failure sets `buffer->failed`. */
#pragma once

#include "proto/buffer.h"
#include "proto/reader.h"

#include <endian.h>
#include <msgpack/pack.h>

static inline __attribute__((always_inline)) int writer_append(void *buffer, const char *bytes, size_t size) {
    buffer_append(buffer, bytes, size);
    return 0;
}

/* A packer that lives for one expression, so that the compiler turns its callback into plain stores. */
#define PACKER(buffer) (&(msgpack_packer){buffer, writer_append})

static inline __attribute__((always_inline)) int writer_put(void *cursor, const char *bytes, size_t size) {
    uint8_t **at = cursor;
    *at = mempcpy(*at, bytes, size);
    return 0;
}

/* A one-expression packer that writes through a `uint8_t **`, into space that is reserved already. */
#define CURSOR_PACKER(cursor) (&(msgpack_packer){cursor, writer_put})

#define WRITER_INLINE static inline __attribute__((flatten))

WRITER_INLINE void write_nil(struct buffer *out) {
    msgpack_pack_nil(PACKER(out));
}

WRITER_INLINE void write_bool(struct buffer *out, bool value) {
    if (value)
        msgpack_pack_true(PACKER(out));
    else
        msgpack_pack_false(PACKER(out));
}

WRITER_INLINE void write_uint(struct buffer *out, uint64_t value) {
    msgpack_pack_uint64(PACKER(out), value);
}

WRITER_INLINE void write_int(struct buffer *out, int64_t value) {
    msgpack_pack_int64(PACKER(out), value);
}

WRITER_INLINE void write_float(struct buffer *out, double value) {
    msgpack_pack_double(PACKER(out), value);
}

WRITER_INLINE void write_array(struct buffer *out, size_t count) {
    msgpack_pack_array(PACKER(out), count);
}

WRITER_INLINE void write_map(struct buffer *out, size_t pairs) {
    msgpack_pack_map(PACKER(out), pairs);
}

/* Strings are the bulk of most messages, so this reserves space once, for the longest header and the text. */
WRITER_INLINE void write_str(struct buffer *out, const void *text, size_t size) {
    if (!buffer_reserve(out, size + 1 + sizeof(uint32_t)))
        return;
    uint8_t *at = out->data + out->size;
    msgpack_pack_str(CURSOR_PACKER(&at), size);
    out->size = (size_t)(at - out->data) + size;
    if (size)
        memcpy(at, text, size);
}

/* Writes a C string, or nil for NULL. */
static inline void write_text(struct buffer *out, const char *text) {
    if (text)
        write_str(out, text, strlen(text));
    else
        write_nil(out);
}

WRITER_INLINE void write_bin(struct buffer *out, const void *bytes, size_t size) {
    msgpack_pack_bin(PACKER(out), size);
    buffer_append(out, bytes, size);
}

WRITER_INLINE void write_ext(struct buffer *out, int8_t type, const void *bytes, size_t size) {
    msgpack_pack_ext(PACKER(out), size, type);
    buffer_append(out, bytes, size);
}

static inline void write_port(struct buffer *out, uint64_t id) {
    write_ext(out, EXT_PORT, &(uint64_t){htobe64(id)}, sizeof id);
}

static inline void write_capability(struct buffer *out, uint64_t capability) {
    write_ext(out, EXT_CAPABILITY, &(uint64_t){htobe64(capability)}, sizeof capability);
}

/* These two write one key and its value into a map. */
static inline void put_number(struct buffer *out, const char *key, uint64_t number) {
    write_text(out, key);
    write_uint(out, number);
}

static inline void put_text(struct buffer *out, const char *key, const char *text) {
    write_text(out, key);
    write_text(out, text);
}
