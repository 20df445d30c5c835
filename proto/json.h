/* The lossless mapping between JSON text and messages (docs/protocol.md). Safe on any thread, and the
 * same in every locale.
 *
 * cJSON is not used, because it cannot keep those promises: cJSON holds every number as a
 * double and misprints some, cuts a string at \u0000, accepts bad UTF-8 and repeated keys, and writes a
 * global on each parse. Nor does it read a stream. */
#pragma once

#include "proto/buffer.h"
#include "proto/fault.h"

#include <sys/types.h>

/* Appends the message for `text`, which holds exactly one JSON value. The result passes validate_message. On
 * ISO_E_INVALID the fault names the cause, the line and the column, and `out` is unchanged. */
int json_to_message(struct buffer *out, const char *text, size_t size, struct fault *fault);

/* Appends one line of JSON, without a line end or a NUL, for one msgpack value. Fails as
 * validate_message_with_descriptors does, and leaves `out` as it was. */
int json_from_message(struct buffer *out, const void *data, size_t size, struct fault *fault);

/* Lines and columns count from 1. Columns are in characters, not bytes. */
struct json_position {
    uint64_t line, column;
};

/* Points `*text` at the next chunk of input, which may end anywhere and must stay valid until the next call.
 * Returns the chunk's size, 0 at the end, or an error code with `fault` set. May block. */
typedef ssize_t json_source(void *context, const char **text, struct fault *fault);

/* Parses a sequence of JSON values. No text is kept, so memory use depends only on the largest message. */
struct json_stream {
    json_source *source; /* NULL after the end of the input */
    void *context;
    size_t message_limit;
    const char *at, *end;
    struct json_position position;       /* of `at` */
    struct json_position value_position; /* where the latest value began */
    struct buffer keys;                  /* a struct json_key for each key of each open object */
};

void json_stream_init(struct json_stream *stream, json_source *source, void *context, size_t message_limit);
void json_stream_deinit(struct json_stream *stream);

/* Appends the next value's message and returns 1, without waiting for more input than that takes. Returns 0
 * at the end. Fails as json_to_message does, with the source's error, or with ISO_E_TOO_LARGE, for which it
 * does not wait for the end of the value. A stream that has failed can only be deinitialised. */
int json_stream_next(struct json_stream *stream, struct buffer *out, struct fault *fault);

/* Returns 0 if only white space is left, and otherwise fails like json_stream_next. */
int json_stream_expect_end(struct json_stream *stream, struct fault *fault);

/* The location of one value in a text. An array of spans can be walked in step with another parser's tree. */
struct json_span {
    const char *text;
    size_t size;
    size_t count; /* this span, plus the spans of all nested values, which follow it */
    struct json_position position, key_position; /* equal, unless the value is a member of an object */
    bool has_nul, key_has_nul;
};

/* Checks the syntax of `text`, which holds exactly one value, and appends a span for each value in document
 * order. It ignores tags such as `$port`, and repeated keys. Fails as json_to_message does. */
int json_list_spans(struct buffer *spans, const char *text, size_t size, struct fault *fault);

/* json_to_message for one span. An error has the line and column in the whole text. */
int json_span_to_message(struct buffer *out, const struct json_span *span, struct fault *fault);
