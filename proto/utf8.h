/* UTF-8 as msgpack strings need it: no overlong form, no surrogate, nothing past U+10FFFF. */
#pragma once

#include "proto/buffer.h"

/* Stores the character at `text` in `*code_point`, and returns its length, or 0 if it is malformed. */
size_t utf8_decode(const void *text, size_t size, uint32_t *code_point);

/* How many leading bytes are whole, valid characters. */
size_t utf8_valid_prefix(const void *text, size_t size);

/* A fast path for short ASCII strings, which are the most common. It makes no call and no loop over bytes. */
static inline bool utf8_is_short_ascii(const uint8_t *bytes, size_t size) {
    if (size < sizeof(uint32_t))
        return !size || !((bytes[0] | bytes[size / 2] | bytes[size - 1]) & 0x80);
    if (size < sizeof(uint64_t)) {
        uint32_t first, last;
        memcpy(&first, bytes, sizeof first);
        memcpy(&last, bytes + size - sizeof last, sizeof last);
        return !((first | last) & 0x80808080);
    }
    if (size > 64)
        return false;
    uint64_t all, word;
    memcpy(&all, bytes + size - sizeof all, sizeof all);
    for (size_t at = 0; at + sizeof word < size; at += sizeof word) {
        memcpy(&word, bytes + at, sizeof word);
        all |= word;
    }
    return !(all & 0x8080808080808080);
}

static inline bool utf8_is_valid(const void *text, size_t size) {
    return utf8_is_short_ascii(text, size) || utf8_valid_prefix(text, size) == size;
}

/* Overwrites each malformed byte with '?'. */
void utf8_repair(char *text, size_t size);

/* Returns a malloc'd copy of at most `max_size` bytes, with '?' for each NUL or malformed byte; or NULL. */
char *utf8_copy(const char *text, size_t size, size_t max_size);

/* Whether a terminal or a log would act on this character instead of showing it: the C0 and C1 controls,
 * line and paragraph separators, and the marks that reorder text. */
bool utf8_is_control(uint32_t code_point);

/* Appends `text` with control characters and malformed bytes escaped (\n, \x1b, \u202e), except for the ASCII
 * controls in `keep`. */
void utf8_escape(struct buffer *out, const void *text, size_t size, const char *keep);
