/* Writes result frames. */
#pragma once

#include "daemon/delivery/send.h"

/* The error of a result, as in docs/protocol.md. */
struct error_map {
    int code;
    const char *text;
    const struct address *to;          /* or NULL */
    const struct value *data;          /* or NULL */
    bool is_undelivered, is_delivered; /* with neither, the map does not say */
    bool is_fatal;
    const char *name; /* of the callee's failure, or NULL */
};

/* Begins a successful result. The caller writes the value, and passes the returned offset to frame_end. */
size_t result_begin(struct buffer *out, uint64_t id);

void result_nil(struct buffer *out, uint64_t id);

/* Writes an error result. Its value is `ordinal`, which identifies a post without an id, or nil for 0. */
void result_error(struct buffer *out, uint64_t id, const struct error_map *map, uint64_t ordinal);
