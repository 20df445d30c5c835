/* Prints a message as JSON. The message is validated first, so nothing here checks a read. */
#include "proto/descriptor.h"
#include "proto/json/object.h"
#include "proto/utf8.h"
#include "proto/validate.h"

#include <float.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

struct printer {
    struct reader reader;
    struct buffer *out;
    struct buffer keys; /* scratch space for fits_object */
};

static void print_value(struct printer *printer);

static void print_integer(struct buffer *out, bool negative, uint64_t magnitude) {
    char text[21], *end = text + sizeof text, *start = end;
    do
        *--start = (char)('0' + magnitude % 10);
    while (magnitude /= 10);
    if (negative)
        *--start = '-';
    buffer_append(out, start, (size_t)(end - start));
}

static void print_float(struct buffer *out, double value) {
    if (!isfinite(value)) {
        buffer_append_text(out, "{\"$float\":");
        buffer_append_text(out, isnan(value) ? "\"nan\"}" : value > 0 ? "\"inf\"}" : "\"-inf\"}");
        return;
    }
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    if (!plain) {
        out->failed = true;
        return;
    }
    locale_t previous = uselocale(plain);
    /* %g drops trailing zeros, so DBL_DIG covers every shorter form, except where precision runs out. */
    int digits = isnormal(value) ? DBL_DIG : 1;
    char text[40];
    do
        snprintf(text, sizeof text, "%.*g", digits, value);
    while (digits++ < DBL_DECIMAL_DIG && strtod(text, NULL) != value);
    uselocale(previous);
    freelocale(plain);
    buffer_append_text(out, text);
    if (!strpbrk(text, ".e"))
        buffer_append_text(out, ".0");
}

static void print_escape(struct buffer *out, uint32_t code_point) {
    static const char meanings[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    const char *meaning = code_point < 0x80 ? memchr(meanings, (int)code_point, sizeof meanings - 1) : NULL;
    char text[12];
    if (meaning)
        snprintf(text, sizeof text, "\\%c", letters[meaning - meanings]);
    else
        snprintf(text, sizeof text, "\\u%04x", code_point);
    buffer_append_text(out, text);
}

static void print_string(struct buffer *out, const uint8_t *text, size_t size) {
    size_t copied = 0;
    buffer_append_text(out, "\"");
    for (size_t at = 0; at < size;) {
        uint32_t code_point = text[at];
        bool printable_ascii = code_point >= ' ' && code_point <= '~';
        size_t length = printable_ascii ? 1 : utf8_decode(text + at, size - at, &code_point);
        if (printable_ascii ? code_point == '"' || code_point == '\\' : utf8_is_control(code_point)) {
            buffer_append(out, text + copied, at - copied);
            print_escape(out, code_point);
            copied = at + length;
        }
        at += length;
    }
    buffer_append(out, text + copied, size - copied);
    buffer_append_text(out, "\"");
}

/* Returns true if the next map can be printed as a plain object: unique string keys, and not a lone tag. */
static bool fits_object(struct printer *printer, uint32_t pairs) {
    struct reader ahead = printer->reader;
    printer->keys.size = 0;
    for (uint32_t index = 0; index < pairs; index++) {
        struct json_key key = {.offset = (size_t)(ahead.at - printer->reader.at)};
        struct token name;
        if (!reader_expect(&ahead, &name, TOKEN_STR))
            return false;
        if (pairs == 1)
            return !json_find_tag(&name);
        buffer_append(&printer->keys, &key, sizeof key);
        reader_skip(&ahead);
    }
    return !printer->keys.failed &&
           !json_find_repeated_key((struct json_key *)printer->keys.data, pairs, printer->reader);
}

static void print_map(struct printer *printer, uint32_t pairs) {
    bool plain = fits_object(printer, pairs);
    buffer_append_text(printer->out, plain ? "{" : "{\"$map\":[[");
    for (uint32_t index = 0; index < pairs; index++) {
        if (index)
            buffer_append_text(printer->out, plain ? "," : "],[");
        print_value(printer);
        buffer_append_text(printer->out, plain ? ":" : ",");
        print_value(printer);
    }
    buffer_append_text(printer->out, plain ? "}" : "]]}");
}

static void print_array(struct printer *printer, uint32_t count) {
    buffer_append_text(printer->out, "[");
    for (uint32_t index = 0; index < count; index++) {
        if (index)
            buffer_append_text(printer->out, ",");
        print_value(printer);
    }
    buffer_append_text(printer->out, "]");
}

static void print_ext(struct buffer *out, const struct token *ext) {
    if (token_is_descriptor(ext)) {
        buffer_append_text(out, "{\"$descriptor\":");
        /* The high half of a local number is the process's secret. */
        print_integer(out, false, (uint32_t)descriptor_value_get(ext->bytes));
        buffer_append_text(out, "}");
        return;
    }
    buffer_append_text(out, "{\"$ext\":[");
    print_integer(out, ext->ext_type < 0, (uint64_t)abs(ext->ext_type));
    buffer_append_text(out, ",\"");
    json_append_base64(out, ext->bytes, ext->size);
    buffer_append_text(out, "\"]}");
}

static void print_value(struct printer *printer) {
    struct buffer *out = printer->out;
    struct token token;
    reader_next(&printer->reader, &token);
    switch (token.type) {
    case TOKEN_NIL:
        buffer_append_text(out, "null");
        break;
    case TOKEN_BOOL:
        buffer_append_text(out, token.boolean ? "true" : "false");
        break;
    case TOKEN_UINT:
        print_integer(out, false, token.uint);
        break;
    case TOKEN_NEGATIVE:
        print_integer(out, true, -token.uint);
        break;
    case TOKEN_FLOAT:
        print_float(out, token.real);
        break;
    case TOKEN_STR:
        print_string(out, token.bytes, token.size);
        break;
    case TOKEN_BIN:
        buffer_append_text(out, "{\"$bin\":\"");
        json_append_base64(out, token.bytes, token.size);
        buffer_append_text(out, "\"}");
        break;
    case TOKEN_EXT:
        print_ext(out, &token);
        break;
    case TOKEN_PORT:
    case TOKEN_CAPABILITY:
        buffer_append_text(out, token.type == TOKEN_PORT ? "{\"$port\":" : "{\"$capability\":");
        print_integer(out, false, token.uint);
        buffer_append_text(out, "}");
        break;
    case TOKEN_ARRAY:
        print_array(printer, token.size);
        break;
    case TOKEN_MAP:
        print_map(printer, token.size);
        break;
    }
}

int json_from_message(struct buffer *out, const void *data, size_t size, struct fault *fault) {
    int result = validate_message_with_descriptors(data, size, fault);
    if (result < 0)
        return result;
    if (out->failed)
        return fault_no_memory(fault);
    size_t start = out->size;
    struct printer printer = {.reader = reader_of(data, size), .out = out};
    print_value(&printer);
    if (out->failed || printer.keys.failed) {
        buffer_truncate(out, start);
        result = fault_no_memory(fault);
    }
    buffer_deinit(&printer.keys);
    return result;
}
