/* An inline copy of the reader's slow path, for the few loops that every message goes through. */
#pragma once

#include "proto/reader.h"

#include <endian.h>

READER_INLINE bool reader_big_endian(struct reader *reader, size_t width, uint64_t *value) {
    if (reader_left(reader) < width)
        return false;
    uint64_t raw = 0;
    memcpy(&raw, reader->at, width);
    *value = be64toh(raw) >> (64 - 8 * width);
    reader->at += width;
    return true;
}

READER_INLINE bool reader_integer(struct reader *reader, struct token *token, size_t width, bool is_signed) {
    if (!reader_big_endian(reader, width, &token->uint))
        return false;
    bool negative = is_signed && token->uint >> (8 * width - 1);
    if (negative)
        token->uint |= UINT64_MAX << (8 * width - 1);
    token->type = negative ? TOKEN_NEGATIVE : TOKEN_UINT;
    return true;
}

READER_INLINE bool reader_ext(struct reader *reader, struct token *token, uint64_t size) {
    if (reader->at == reader->end)
        return false;
    token->ext_type = (int8_t)*reader->at++;
    if (size != 8 || (token->ext_type != EXT_PORT && token->ext_type != EXT_CAPABILITY))
        return reader_body(reader, token, TOKEN_EXT, size);
    token->type = token->ext_type == EXT_PORT ? TOKEN_PORT : TOKEN_CAPABILITY;
    return reader_big_endian(reader, 8, &token->uint);
}

READER_INLINE bool reader_sized(struct reader *reader, struct token *token, enum token_type type,
                                size_t width) {
    uint64_t size;
    if (!reader_big_endian(reader, width, &size))
        return false;
    if (type == TOKEN_ARRAY || type == TOKEN_MAP)
        return reader_container(token, type, size);
    return type == TOKEN_EXT ? reader_ext(reader, token, size) : reader_body(reader, token, type, size);
}

READER_INLINE bool reader_float32(struct reader *reader, struct token *token) {
    uint64_t bits;
    if (!reader_big_endian(reader, 4, &bits))
        return false;
    union {
        uint32_t bits;
        float real;
    } narrow = {(uint32_t)bits};
    token->type = TOKEN_FLOAT;
    token->real = narrow.real;
    return true;
}

READER_INLINE bool reader_slow_path_inline(struct reader *reader, struct token *token, uint8_t first) {
    /* A case for each width, so that every read is of a constant size. */
    // clang-format off
    switch (first) {
    case 0xc2: case 0xc3: token->type = TOKEN_BOOL; token->boolean = first & 1; return true;
    case 0xc4: return reader_sized(reader, token, TOKEN_BIN, 1);
    case 0xc5: return reader_sized(reader, token, TOKEN_BIN, 2);
    case 0xc6: return reader_sized(reader, token, TOKEN_BIN, 4);
    case 0xc7: return reader_sized(reader, token, TOKEN_EXT, 1);
    case 0xc8: return reader_sized(reader, token, TOKEN_EXT, 2);
    case 0xc9: return reader_sized(reader, token, TOKEN_EXT, 4);
    case 0xca: return reader_float32(reader, token);
    case 0xcb: token->type = TOKEN_FLOAT; return reader_big_endian(reader, 8, &token->uint);
    case 0xcc: return reader_integer(reader, token, 1, false);
    case 0xcd: return reader_integer(reader, token, 2, false);
    case 0xce: return reader_integer(reader, token, 4, false);
    case 0xcf: return reader_integer(reader, token, 8, false);
    case 0xd0: return reader_integer(reader, token, 1, true);
    case 0xd1: return reader_integer(reader, token, 2, true);
    case 0xd2: return reader_integer(reader, token, 4, true);
    case 0xd3: return reader_integer(reader, token, 8, true);
    case 0xd4 ... 0xd8: return reader_ext(reader, token, 1U << (first - 0xd4));
    case 0xd9: return reader_sized(reader, token, TOKEN_STR, 1);
    case 0xda: return reader_sized(reader, token, TOKEN_STR, 2);
    case 0xdb: return reader_sized(reader, token, TOKEN_STR, 4);
    case 0xdc: return reader_sized(reader, token, TOKEN_ARRAY, 2);
    case 0xdd: return reader_sized(reader, token, TOKEN_ARRAY, 4);
    case 0xde: return reader_sized(reader, token, TOKEN_MAP, 2);
    case 0xdf: return reader_sized(reader, token, TOKEN_MAP, 4);
    default: return false;
    }
    // clang-format on
}

/* Behaves as reader_next does, but with the slow path inlined too. */
READER_INLINE bool reader_next_inline(struct reader *reader, struct token *token) {
    if (reader->at == reader->end || !reader_needs_slow_path(*reader->at))
        return reader_next(reader, token);
    *token = (struct token){0};
    uint8_t first = *reader->at++;
    return reader_slow_path_inline(reader, token, first);
}
