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

static inline bool identifiers_equal(struct identifier one, struct identifier other) {
    return one.size == other.size && (!one.size || memcmp(one.text, other.text, one.size) == 0);
}

/* Returns ISO_E_INVALID, with the rule, unless the text can be an identifier. `noun` is what it would name.
 */
int identifier_check(struct identifier identifier, const char *noun, struct fault *fault);
