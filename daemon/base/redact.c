#include "daemon/base/redact.h"

#include "proto/utf8.h"

#include <string.h>

enum { SECRET_DIGITS = 10 };

void redact(char *out, size_t capacity, const char *text) {
    size_t size = 0;
    while (*text && size + 1 < capacity) {
        size_t digits = *text >= '0' && *text <= '9' ? strspn(text, "0123456789") : 0;
        out[size++] = (char)(digits >= SECRET_DIGITS ? '#' : *text);
        text += digits >= SECRET_DIGITS ? digits : 1;
    }
    out[utf8_valid_prefix(out, size)] = '\0';
}
