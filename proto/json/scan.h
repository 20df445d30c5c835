/* The JSON lexer: characters, strings, numbers and keywords, and the wording of errors. Private to
 * this folder. A function that returns false has set `error` and `fault`. */
#pragma once

#include "proto/json.h"

#include <stdio.h>

/* The state of scanning one top-level value. */
struct json_scanner {
    struct json_stream *stream;
    struct buffer *out;
    size_t start; /* the offset of this value's message in `out` */
    struct fault *fault;
    int error; /* the first error, after which the input reads as ended */
};

bool json_refill(struct json_scanner *scanner);

/* The next byte, or EOF. */
static inline int json_peek(struct json_scanner *scanner) {
    struct json_stream *stream = scanner->stream;
    return stream->at != stream->end || json_refill(scanner) ? (uint8_t)*stream->at : EOF;
}

/* Consumes the byte that json_peek returned, which must not be a newline. */
static inline void json_advance(struct json_scanner *scanner) {
    scanner->stream->at++;
    scanner->stream->position.column++;
}

/* Skips white space, and returns the next byte or EOF. */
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

/* Like json_skip_space, but also skips byte order marks, since concatenated files have one each. */
int json_skip_space_and_boms(struct json_scanner *scanner);

/* These append the value that starts at the next byte. A word is a number, true, false or null. */
bool json_scan_string(struct json_scanner *scanner);
bool json_scan_word(struct json_scanner *scanner);

/* A string or container is written before its size is known, after a one-byte placeholder for its header.
 * json_end_header replaces the placeholder, using the msgpack-c function `pack`. */
struct msgpack_packer;
size_t json_begin_header(struct json_scanner *scanner);
bool json_end_header(struct json_scanner *scanner, size_t header,
                     int (*pack)(struct msgpack_packer *, size_t), size_t size);

bool json_fail(struct json_scanner *scanner, struct json_position position, const char *format, ...)
    __attribute__((format(printf, 3, 4), cold));
/* Reports that the next character is not what was `expected`. */
bool json_fail_unexpected(struct json_scanner *scanner, const char *expected) __attribute__((cold));
bool json_fail_too_large(struct json_scanner *scanner) __attribute__((cold));
bool json_fail_no_memory(struct json_scanner *scanner) __attribute__((cold));
