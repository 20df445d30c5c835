#include "client/cli/base/text.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <wchar.h>

void append_vformat(struct buffer *out, const char *format, va_list arguments) {
    char text[256];
    va_list first_try;
    va_copy(first_try, arguments);
    int size = vsnprintf(text, sizeof text, format, first_try);
    va_end(first_try);
    if (size < 0)
        out->failed = true;
    else if ((size_t)size < sizeof text)
        buffer_append(out, text, (size_t)size);
    else if (buffer_reserve(out, (size_t)size + 1))
        out->size += (size_t)vsnprintf((char *)out->data + out->size, (size_t)size + 1, format, arguments);
}

void append_format(struct buffer *out, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    append_vformat(out, format, arguments);
    va_end(arguments);
}

void append_token(struct buffer *out, const char *prefix, const struct token *text) {
    if (text->type != TOKEN_STR)
        return;
    buffer_append_text(out, prefix);
    utf8_escape(out, text->bytes, text->size, "");
}

void text_use_utf8(void) {
    setlocale(LC_CTYPE, "C.UTF-8");
}

size_t text_width(const void *text, size_t *size, size_t max_width) {
    const uint8_t *bytes = text;
    size_t width = 0, at = 0;
    for (size_t length; at < *size; at += length) {
        uint32_t code_point = bytes[at];
        length = code_point < 0x80 ? 1 : utf8_decode(bytes + at, *size - at, &code_point);
        size_t columns = code_point < 0x80 ? 1 : (size_t)abs(wcwidth((wchar_t)code_point));
        if (!length || width + columns > max_width)
            break;
        width += columns;
    }
    *size = at;
    return width;
}
