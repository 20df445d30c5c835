/* An identifier is the name of a method, of a param or of a failure. */
#pragma once

#include "proto/fault.h"

#include <stdbool.h>
#include <string.h>

enum { IDENTIFIER_LIMIT = 128 };

/* A view of the text, which need not end in a NUL. A zeroed one stands for none. */
struct identifier {
    const char *text;
    size_t size;
};

/* The arguments for "%.*s". */
#define IDENTIFIER_TEXT(identifier) (int)(identifier).size, (identifier).text

/* `text` is a C string, or NULL for none. */
static inline struct identifier identifier_of(const char *text) {
    return (struct identifier){text, text ? strlen(text) : 0};
}

/* Returns true if the first and the last `width` bytes of the two texts are equal. */
static inline bool text_ends_equal(const char *one, const char *other, size_t size, size_t width) {
    return memcmp(one, other, width) == 0 && memcmp(one + size - width, other + size - width, width) == 0;
}

/* Most identifiers are short, and a memcmp of a constant size is one load, without a call. */
static inline bool identifiers_equal(struct identifier one, struct identifier other) {
    size_t size = one.size;
    if (size != other.size)
        return false;
    if (size < 4)
        return size < 2 ? !size || *one.text == *other.text : text_ends_equal(one.text, other.text, size, 2);
    if (size <= 8)
        return text_ends_equal(one.text, other.text, size, 4);
    return size <= 16 ? text_ends_equal(one.text, other.text, size, 8)
                      : memcmp(one.text, other.text, size) == 0;
}

/* Returns ISO_E_INVALID, with the rule, unless the text can be an identifier. `noun` is what it would name.
 */
int identifier_check(struct identifier identifier, const char *noun, struct fault *fault);
