#include "proto/utf8.h"

#include <stdio.h>
#include <stdlib.h>

size_t utf8_decode(const void *text, size_t size, uint32_t *code_point) {
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const uint8_t *bytes = text;
    if (size == 0)
        return 0;
    if (bytes[0] < 0x80) {
        *code_point = bytes[0];
        return 1;
    }
    size_t length = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
    if (bytes[0] < 0xc0 || bytes[0] > 0xf4 || length > size)
        return 0;
    uint32_t value = bytes[0] & (0x7f >> length);
    for (size_t index = 1; index < length; index++) {
        if ((bytes[index] & 0xc0) != 0x80)
            return 0;
        value = value << 6 | (bytes[index] & 0x3f);
    }
    if (value < smallest[length] || value > 0x10ffff || (value >= 0xd800 && value <= 0xdfff))
        return 0;
    *code_point = value;
    return length;
}

size_t utf8_valid_prefix(const void *text, size_t size) {
    const uint8_t *bytes = text;
    size_t at = 0;
    while (at < size) {
        uint64_t word;
        if (size - at >= sizeof word) {
            memcpy(&word, bytes + at, sizeof word);
            if (!(word & 0x8080808080808080)) {
                at += sizeof word;
                continue;
            }
        }
        uint32_t code_point;
        size_t length = bytes[at] < 0x80 ? 1 : utf8_decode(bytes + at, size - at, &code_point);
        if (!length)
            break;
        at += length;
    }
    return at;
}

void utf8_repair(char *text, size_t size) {
    for (size_t at = 0; (at += utf8_valid_prefix(text + at, size - at)) < size;)
        text[at] = '?';
}

char *utf8_copy(const char *text, size_t size, size_t max_size) {
    size = size < max_size ? size : max_size;
    char *copy = malloc(size + 1);
    if (!copy)
        return NULL;
    for (size_t at = 0; at < size; at++)
        copy[at] = (char)(text[at] ? text[at] : '?');
    copy[size] = '\0';
    utf8_repair(copy, size);
    return copy;
}

bool utf8_is_control(uint32_t code_point) {
    return code_point < 0x20 || (code_point >= 0x7f && code_point < 0xa0) ||
           (code_point >= 0x2028 && code_point <= 0x202e) || (code_point >= 0x2066 && code_point <= 0x2069);
}

void utf8_escape(struct buffer *out, const void *text, size_t size, const char *keep) {
    const uint8_t *bytes = text;
    for (size_t at = 0; at < size;) {
        uint32_t code_point = bytes[at];
        size_t length = utf8_decode(bytes + at, size - at, &code_point);
        bool kept = code_point && code_point < 0x80 && strchr(keep, (int)code_point);
        char escape[12];
        if (length && (kept || !utf8_is_control(code_point)))
            buffer_append(out, bytes + at, length);
        else if (code_point == '\n' || code_point == '\t')
            buffer_append(out, code_point == '\n' ? "\\n" : "\\t", 2);
        else
            buffer_append(out, escape,
                          snprintf(escape, sizeof escape, length > 1 ? "\\u%04x" : "\\x%02x", code_point));
        at += length ? length : 1;
    }
}
