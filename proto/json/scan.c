#include "proto/json/scan.h"

#include "proto/utf8.h"
#include "proto/writer.h"

#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>

enum { BYTE_ORDER_MARK = 0xfeff, TAG_SLACK = 1024 };

bool json_fail(struct json_scanner *scanner, struct json_position position, const char *format, ...) {
    if (scanner->error)
        return false;
    char cause[400];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    scanner->error =
        fault_set(scanner->fault, ISO_E_INVALID, "bad JSON at line %" PRIu64 ", column %" PRIu64 ": %s",
                  position.line, position.column, cause);
    return false;
}

bool json_fail_too_large(struct json_scanner *scanner) {
    const struct json_stream *stream = scanner->stream;
    scanner->error =
        fault_set(scanner->fault, ISO_E_TOO_LARGE,
                  "the value at line %" PRIu64 ", column %" PRIu64
                  " is too large: message_size is %zu bytes; split it, or raise that limit",
                  stream->value_position.line, stream->value_position.column, stream->message_limit);
    return false;
}

bool json_fail_no_memory(struct json_scanner *scanner) {
    if (!scanner->error)
        scanner->error = fault_no_memory(scanner->fault);
    return false;
}

bool json_refill(struct json_scanner *scanner) {
    struct json_stream *stream = scanner->stream;
    if (!stream->source || scanner->error)
        return false;
    if (scanner->out->failed)
        return json_fail_no_memory(scanner);
    /* Until a tag's object closes, its base64 can take up to half as much room again as its value. */
    size_t held = scanner->out->size - scanner->start;
    if (held > TAG_SLACK && (held - TAG_SLACK) / 3 * 2 > stream->message_limit)
        return json_fail_too_large(scanner);
    const char *text = NULL;
    ssize_t size = stream->source(stream->context, &text, scanner->fault);
    if (size <= 0) {
        scanner->error = (int)size;
        stream->source = NULL;
        return false;
    }
    stream->at = text;
    stream->end = text + size;
    return true;
}

/* Consumes the next character, which is not ASCII. Returns its size, or 0 on failure. */
static size_t read_multibyte(struct json_scanner *scanner, char bytes[4], uint32_t *code_point) {
    struct json_stream *stream = scanner->stream;
    int first = json_peek(scanner);
    size_t size = 0, wanted = first >= 0xf0 ? 4 : first >= 0xe0 ? 3 : 2;
    do
        bytes[size++] = *stream->at++;
    while (size < wanted && (json_peek(scanner) & 0xc0) == 0x80);
    if (utf8_decode(bytes, size, code_point)) {
        stream->position.column++;
        return size;
    }
    json_fail(scanner, stream->position, "byte 0x%02x is not UTF-8%s; convert the text to UTF-8", first,
              first >= 0xfe ? ", and looks like UTF-16" : "");
    return 0;
}

static bool fail_on_character(struct json_scanner *scanner, struct json_position position,
                              const char *expected, uint32_t code_point) {
    bool curly = code_point >= 0x2018 && code_point <= 0x201f;
    const char *hint = code_point == '\'' || curly              ? "; strings take plain double quotes"
                       : code_point == '/' || code_point == '#' ? "; JSON has no comments"
                       : code_point == 0                        ? "; if this is UTF-16, convert it to UTF-8"
                                                                : "";
    if (code_point == '\'')
        return json_fail(scanner, position, "expected %s, found a single quote%s", expected, hint);
    if (code_point >= ' ' && code_point <= '~')
        return json_fail(scanner, position, "expected %s, found '%c'%s", expected, (int)code_point, hint);
    return json_fail(scanner, position, "expected %s, found U+%04X%s", expected, code_point, hint);
}

bool json_fail_unexpected(struct json_scanner *scanner, const char *expected) {
    struct json_position position = scanner->stream->position;
    int byte = json_peek(scanner);
    uint32_t code_point = (uint32_t)byte;
    char bytes[4];
    if (byte == EOF)
        return json_fail(scanner, position, "expected %s, but the text ends", expected);
    if (byte >= 0x80 && !read_multibyte(scanner, bytes, &code_point))
        return false;
    return fail_on_character(scanner, position, expected, code_point);
}

int json_skip_space_and_boms(struct json_scanner *scanner) {
    int byte;
    while ((byte = json_skip_space(scanner)) == 0xef) {
        struct json_position position = scanner->stream->position;
        uint32_t code_point = 0;
        char bytes[4];
        if (!read_multibyte(scanner, bytes, &code_point) || code_point != BYTE_ORDER_MARK) {
            fail_on_character(scanner, position, "a value", code_point);
            return EOF;
        }
        scanner->stream->position = position; /* editors do not count the mark as a column */
    }
    return byte;
}

size_t json_begin_header(struct json_scanner *scanner) {
    size_t header = scanner->out->size;
    buffer_append(scanner->out, "", 1);
    return header;
}

bool json_end_header(struct json_scanner *scanner, size_t header, int (*pack)(msgpack_packer *, size_t),
                     size_t size) {
    struct buffer *out = scanner->out;
    size_t end = out->size;
    if (size > UINT32_MAX)
        return json_fail_too_large(scanner);
    pack(PACKER(out), size);
    if (out->failed)
        return json_fail_no_memory(scanner);
    uint8_t packed[5];
    size_t width = out->size - end;
    memcpy(packed, out->data + end, width);
    if (width > 1)
        memmove(out->data + header + width, out->data + header + 1, end - header - 1);
    memcpy(out->data + header, packed, width);
    out->size--;
    return true;
}

static bool consume(struct json_scanner *scanner, int byte) {
    if (json_peek(scanner) != byte)
        return false;
    json_advance(scanner);
    return true;
}

static bool scan_code_unit(struct json_scanner *scanner, uint32_t *unit) {
    *unit = 0;
    for (int count = 0; count < 4; count++) {
        int byte = json_peek(scanner), letter = byte | 0x20;
        if (byte >= '0' && byte <= '9')
            *unit = *unit * 16 + (uint32_t)(byte - '0');
        else if (letter >= 'a' && letter <= 'f')
            *unit = *unit * 16 + (uint32_t)(letter - 'a' + 10);
        else
            return json_fail_unexpected(scanner, "four hex digits after \\u");
        json_advance(scanner);
    }
    return true;
}

static void append_character(struct buffer *out, uint32_t code_point) {
    static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};
    size_t trailing = (code_point >= 0x80) + (code_point >= 0x800) + (code_point >= 0x10000);
    uint8_t bytes[4];
    for (size_t index = trailing; index; index--, code_point >>= 6)
        bytes[index] = 0x80 | (code_point & 0x3f);
    bytes[0] = (uint8_t)(leads[trailing] | code_point);
    buffer_append(out, bytes, trailing + 1);
}

static bool scan_escape(struct json_scanner *scanner) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    struct json_position position = scanner->stream->position;
    json_advance(scanner);
    const char *letter = memchr(letters, json_peek(scanner), sizeof letters - 1);
    if (letter) {
        json_advance(scanner);
        buffer_append(scanner->out, &meanings[letter - letters], 1);
        return true;
    }
    if (!consume(scanner, 'u'))
        return json_fail(scanner, position, "unknown escape; write a backslash as \\\\");
    uint32_t code_point, low = 0;
    if (!scan_code_unit(scanner, &code_point))
        return false;
    if (code_point >= 0xd800 && code_point <= 0xdfff) {
        if (code_point >= 0xdc00 || !consume(scanner, '\\') || !consume(scanner, 'u') ||
            !scan_code_unit(scanner, &low) || low < 0xdc00 || low > 0xdfff)
            return json_fail(scanner, position, "\\u%04x is a lone surrogate; write both halves of the pair",
                             code_point);
        code_point = 0x10000 + ((code_point - 0xd800) << 10 | (low - 0xdc00));
    }
    append_character(scanner->out, code_point);
    return true;
}

/* Copies ASCII characters for as long as `belongs` is true, without refilling the input. */
static inline void copy_run(struct json_scanner *scanner, bool (*belongs)(int byte)) {
    struct json_stream *stream = scanner->stream;
    const char *end = stream->at;
    while (end != stream->end && belongs((uint8_t)*end))
        end++;
    buffer_append(scanner->out, stream->at, (size_t)(end - stream->at));
    stream->position.column += (size_t)(end - stream->at);
    stream->at = end;
}

static bool is_plain_ascii(int byte) {
    return byte >= ' ' && byte < 0x80 && byte != '"' && byte != '\\';
}

bool json_scan_string(struct json_scanner *scanner) {
    struct json_position position = scanner->stream->position;
    size_t header = json_begin_header(scanner);
    json_advance(scanner);
    for (int byte; (byte = json_peek(scanner)) != '"';) {
        if (is_plain_ascii(byte)) {
            copy_run(scanner, is_plain_ascii);
        } else if (byte == '\\') {
            if (!scan_escape(scanner))
                return false;
        } else if (byte >= 0x80) {
            char bytes[4];
            uint32_t code_point;
            size_t size = read_multibyte(scanner, bytes, &code_point);
            if (!size)
                return false;
            buffer_append(scanner->out, bytes, size);
        } else if (byte == EOF || byte == '\n' || byte == '\r') {
            return json_fail(scanner, position, "this string is not closed%s",
                             byte == EOF ? "" : " on its line; write a line break in it as \\n");
        } else {
            return json_fail(scanner, scanner->stream->position,
                             "a control character in a string; write it as \\u%04x%s", byte,
                             byte ? "" : ", or if this is UTF-16, convert it to UTF-8");
        }
    }
    json_advance(scanner);
    return !scanner->out->failed
               ? json_end_header(scanner, header, msgpack_pack_str, scanner->out->size - header - 1)
               : json_fail_no_memory(scanner);
}

static bool is_digit(int byte) {
    return byte >= '0' && byte <= '9';
}

static bool is_in_word(int byte) {
    return is_digit(byte) || ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z') || byte == '-' || byte == '+' ||
           byte == '.' || byte == '_';
}

static bool skip_digits(const char **text) {
    const char *start = *text;
    while (is_digit(**text))
        ++*text;
    return *text != start;
}

static bool is_number(const char *word, bool *is_float) {
    word += *word == '-';
    if ((word[0] == '0' && is_digit(word[1])) || !skip_digits(&word))
        return false;
    *is_float = *word != '\0';
    if (*word == '.' && (word++, !skip_digits(&word)))
        return false;
    if (*word != 'e' && *word != 'E')
        return !*word;
    word += word[1] == '+' || word[1] == '-' ? 2 : 1;
    return skip_digits(&word) && !*word;
}

static bool convert_integer(struct json_scanner *scanner, struct json_position position, const char *word) {
    bool negative = *word == '-', overflow = false;
    uint64_t magnitude = 0;
    for (const char *digit = word + negative; *digit && !overflow; digit++)
        overflow = __builtin_mul_overflow(magnitude, 10, &magnitude) ||
                   __builtin_add_overflow(magnitude, *digit - '0', &magnitude);
    if (overflow || (negative && magnitude > (uint64_t)INT64_MAX + 1))
        return json_fail(scanner, position,
                         "the integer %.40s is out of range for 64 bits; add .0 for a float, or quote it",
                         word);
    if (negative)
        write_int(scanner->out, (int64_t)-magnitude);
    else
        write_uint(scanner->out, magnitude);
    return true;
}

static bool convert_float(struct json_scanner *scanner, struct json_position position, const char *word) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    if (!plain)
        return json_fail_no_memory(scanner);
    double value = strtod_l(word, NULL, plain);
    freelocale(plain);
    if (isinf(value))
        return json_fail(scanner, position,
                         "%.40s is out of range for a float; infinity is {\"$float\":\"inf\"}", word);
    write_float(scanner->out, value);
    return true;
}

static bool fail_on_word(struct json_scanner *scanner, struct json_position position, const char *word) {
    const char *unsigned_word = word + (*word == '-' || *word == '+');
    if (!strcasecmp(unsigned_word, "nan") || !strcasecmp(unsigned_word, "inf") ||
        !strcasecmp(unsigned_word, "infinity"))
        return json_fail(scanner, position, "JSON has no %s; write {\"$float\":\"%s\"}", word,
                         (*unsigned_word | 0x20) == 'n' ? "nan"
                         : *word == '-'                 ? "-inf"
                                                        : "inf");
    if (unsigned_word != word || is_digit(*word) || *word == '.')
        return json_fail(scanner, position,
                         "%.40s is not a number; write one like 12, -0.5 or 1e9, or quote it", word);
    return json_fail(scanner, position,
                     "%.40s is not a value; a string takes double quotes, and the only words are true, "
                     "false and null",
                     word);
}

bool json_scan_word(struct json_scanner *scanner) {
    struct json_position position = scanner->stream->position;
    struct buffer *out = scanner->out;
    size_t start = out->size;
    while (is_in_word(json_peek(scanner)))
        copy_run(scanner, is_in_word);
    if (json_peek(scanner) == '\0' || (out->size == start && !out->failed))
        return json_fail_unexpected(scanner, "a value");
    buffer_append(out, "", 1);
    if (out->failed || scanner->error)
        return json_fail_no_memory(scanner);
    /* The word was collected in `out`, so that the size limit applies to it. Its value now overwrites it. */
    const char *word = (const char *)out->data + start;
    out->size = start;
    bool is_float;
    if (is_number(word, &is_float))
        return is_float ? convert_float(scanner, position, word) : convert_integer(scanner, position, word);
    if (!strcmp(word, "null"))
        write_nil(out);
    else if (!strcmp(word, "true") || !strcmp(word, "false"))
        write_bool(out, *word == 't');
    else
        return fail_on_word(scanner, position, word);
    return true;
}
