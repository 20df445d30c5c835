/* A msgpack tokenizer. It allocates nothing and never reads past its end, so it is safe on untrusted bytes.
 * msgpack-c's unpacker is not, since it allocates for whatever count a header claims. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum {
    EXT_PORT = 1, /* an ext of either type is an id only if it has 8 bytes, big-endian */
    EXT_CAPABILITY = 2,
    EXT_FIRST_RESERVED = 96,
    EXT_DESCRIPTOR = 98,
};

enum token_type {
    TOKEN_NIL,
    TOKEN_BOOL,
    TOKEN_UINT,     /* any integer from 0 up, however it was encoded */
    TOKEN_NEGATIVE, /* any integer below 0 */
    TOKEN_FLOAT,
    TOKEN_STR,
    TOKEN_BIN,
    TOKEN_EXT,
    TOKEN_PORT,
    TOKEN_CAPABILITY,
    TOKEN_ARRAY,
    TOKEN_MAP,
};

struct token {
    enum token_type type : 8; /* narrow, so that a token is returned in registers */
    int8_t ext_type;
    uint32_t size; /* bytes of a str, bin or ext; elements of an array; pairs of a map */
    union {
        bool boolean;
        uint64_t uint; /* also a port or a capability */
        int64_t negative;
        double real;
        const uint8_t *bytes;
    };
};

struct reader {
    const uint8_t *at, *end;
};

static inline struct reader reader_of(const void *data, size_t size) {
    return (struct reader){data, (const uint8_t *)data + size};
}

static inline size_t reader_left(const struct reader *reader) {
    return (size_t)(reader->end - reader->at);
}

#define READER_INLINE static inline __attribute__((always_inline))

READER_INLINE bool reader_body(struct reader *reader, struct token *token, enum token_type type,
                               uint64_t size) {
    if (reader_left(reader) < size)
        return false;
    token->type = type;
    token->size = (uint32_t)size;
    token->bytes = reader->at;
    reader->at += size;
    return true;
}

READER_INLINE bool reader_container(struct token *token, enum token_type type, uint64_t count) {
    token->type = type;
    token->size = (uint32_t)count;
    return true;
}

/* Returns true for every format but nil, fixint, fixstr, fixarray and fixmap, which reader_next inlines. */
READER_INLINE bool reader_needs_slow_path(uint8_t first) {
    return first > 0xc0 && first < 0xe0;
}

/* Decodes the formats that reader_next does not inline. Advances `*at`, or sets it to NULL on failure. It
 * takes no pointer to the caller's reader or token, so that those can stay in registers. */
struct token reader_slow_path(const uint8_t **at, const uint8_t *end, uint8_t first);

/* Reads one token; a container's elements follow it. Returns false for truncated input or the unused 0xc1. */
READER_INLINE bool reader_next(struct reader *reader, struct token *token) {
    *token = (struct token){0};
    if (reader->at == reader->end)
        return false;
    uint8_t first = *reader->at++;
    if (reader_needs_slow_path(first)) {
        const uint8_t *at = reader->at;
        *token = reader_slow_path(&at, reader->end, first);
        reader->at = at ? at : reader->end;
        return at;
    }
    if (first < 0x80 || first >= 0xe0) {
        token->type = first < 0x80 ? TOKEN_UINT : TOKEN_NEGATIVE;
        token->negative = first < 0x80 ? first : first - 0x100;
        return true;
    }
    if (first < 0xa0)
        return reader_container(token, first < 0x90 ? TOKEN_MAP : TOKEN_ARRAY, first & 0x0f);
    return first == 0xc0 || reader_body(reader, token, TOKEN_STR, first & 0x1f);
}

/* Reads one token, and is true only if it has this type. */
READER_INLINE bool reader_expect(struct reader *reader, struct token *token, enum token_type type) {
    return reader_next(reader, token) && token->type == type;
}

/* Skips a nil and returns true, if a nil is next. */
READER_INLINE bool reader_take_nil(struct reader *reader) {
    bool is_nil = reader->at != reader->end && *reader->at == 0xc0;
    reader->at += is_nil;
    return is_nil;
}

/* Skips one whole value, however deeply it nests. */
bool reader_skip(struct reader *reader);

READER_INLINE bool token_equals(const struct token *token, const char *text) {
    return token->type == TOKEN_STR && token->size == strlen(text) &&
           memcmp(token->bytes, text, token->size) == 0;
}

/* How many values follow this token as its contents. */
static inline uint64_t token_children(const struct token *token) {
    return token->type == TOKEN_MAP     ? 2 * (uint64_t)token->size
           : token->type == TOKEN_ARRAY ? token->size
                                        : 0;
}
