/* UTF-8 as msgpack strings need it: no overlong form, no surrogate, nothing past U+10FFFF. */
#pragma once

#include "proto/buffer.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The length of the character at `text`, which is stored in `code_point`; 0 if it is malformed. */
size_t utf8_decode(const void *text, size_t size, uint32_t *code_point);

/* How many leading bytes are whole, valid characters. */
size_t utf8_valid_prefix(const void *text, size_t size);

/* Most strings in messages are short and ASCII, and this tells so without a call or a loop over bytes. */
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

/* A new C string of at most `most` bytes, repaired, and with '?' for each NUL. NULL if out of memory. */
char *utf8_copy(const char *text, size_t size, size_t most);

/* Whether a terminal or a log would act on this character instead of showing it: the C0 and C1 controls,
 * line and paragraph separators, and the marks that reorder text. */
bool utf8_is_control(uint32_t code_point);

/* Appends `text` with controls and malformed bytes spelled out (\n, \x1b, \u202e), but for the ASCII
 * controls in `keep`. */
void utf8_escape(struct buffer *out, const void *text, size_t size, const char *keep);
