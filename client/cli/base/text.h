/* Builds and measures text for a terminal. */
#pragma once

#include "proto/reader.h"
#include "proto/utf8.h"

#include <stdarg.h>

void append_format(struct buffer *out, const char *format, ...) __attribute__((format(printf, 2, 3)));
void append_vformat(struct buffer *out, const char *format, va_list arguments)
    __attribute__((format(printf, 2, 0)));

/* If `text` is a string, appends `prefix` and then `text` with its control characters escaped. */
void append_token(struct buffer *out, const char *prefix, const struct token *text);

/* Selects a UTF-8 locale, which text_width needs. The output is UTF-8 whatever the user's locale is. */
void text_use_utf8(void);

/* Shrinks `*size` to the bytes of `text` that fit in `max_width` columns, and returns their width. */
size_t text_width(const void *text, size_t *size, size_t max_width);
