/* Result frames, as the daemon writes them. */
#pragma once

#include "daemon/delivery/send.h"
#include "daemon/server/connection.h"

/* An error map. */
struct failure {
    int code;
    const char *text;
    const struct address *to; /* or NULL */
    const struct value *data; /* or NULL */
    bool is_undelivered, is_fatal;
};

/* Starts a result without an error: its value comes next, and then frame_end with what this returns. */
size_t result_begin(struct buffer *out, uint64_t id);

void result_nil(struct buffer *out, uint64_t id);

/* `ordinal` is its value, or 0 for nil. */
void result_failure(struct buffer *out, uint64_t id, const struct failure *failure, uint64_t ordinal);

/* Tells the client and the log why the connection ends here. */
void result_fatal(struct connection *connection, const struct fault *fault);
