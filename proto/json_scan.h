/* The characters of a JSON stream, its strings and its bare words, and how its errors read. Private to
 * proto/json_*.c. A function that returns false has set `error` and `fault`. */
#pragma once

#include "proto/json.h"

#include <stdio.h>

/* The work on one value. */
struct json_scanner {
    struct json_stream *stream;
    struct buffer *out;
    size_t start; /* of this value's message in `out` */
    struct fault *fault;
    int error; /* the first one stands; after it, the input seems to end */
};

bool json_refill(struct json_scanner *scanner);

/* The next byte, or EOF. */
static inline int json_peek(struct json_scanner *scanner) {
    struct json_stream *stream = scanner->stream;
    return stream->at != stream->end || json_refill(scanner) ? (uint8_t)*stream->at : EOF;
}

/* Steps over the byte that json_peek gave, which is not a line end. */
static inline void json_advance(struct json_scanner *scanner) {
    scanner->stream->at++;
    scanner->stream->position.column++;
}

/* Steps over white space, and gives the next byte or EOF. */
static inline int json_skip_space(struct json_scanner *scanner) {
    for (;;) {
        int byte = json_peek(scanner);
        if (byte != ' ' && byte != '\n' && byte != '\r' && byte != '\t')
            return byte;
        json_advance(scanner);
        if (byte == '\n')
            scanner->stream->position = (struct json_position){scanner->stream->position.line + 1, 1};
    }
}

/* Likewise, over byte order marks too: files that were joined have one each. */
int json_skip_space_and_marks(struct json_scanner *scanner);

/* Each appends the value that starts at the next byte. A word is a number, true, false or null. */
bool json_scan_string(struct json_scanner *scanner);
bool json_scan_word(struct json_scanner *scanner);

/* Strings and containers are written before their size is known, behind one byte kept for the header.
 * json_end_header takes the msgpack-c function that packs the real one. */
struct msgpack_packer;
size_t json_begin_header(struct json_scanner *scanner);
bool json_end_header(struct json_scanner *scanner, size_t header,
                     int (*pack)(struct msgpack_packer *, size_t), size_t size);

bool json_fail(struct json_scanner *scanner, struct json_position position, const char *format, ...)
    __attribute__((format(printf, 3, 4), cold));
/* Says what comes next instead of `expected`. */
bool json_fail_unexpected(struct json_scanner *scanner, const char *expected) __attribute__((cold));
bool json_fail_too_large(struct json_scanner *scanner) __attribute__((cold));
bool json_fail_no_memory(struct json_scanner *scanner) __attribute__((cold));
