/* The bytes that a connection has yet to write. Frames are gathered in one buffer, but one large value at a
 * time is written straight from its message or result, without a copy. A zeroed output is empty. */
#pragma once

#include "daemon/actor/value.h"
#include "daemon/connection/transport/channel.h"

enum { OUTPUT_BATCH = 64 << 10 };

struct outgoing_batch {
    struct batch batch;
    uint64_t position; /* of its Descriptors frame, as `written` counts */
    bool is_rings;     /* its one descriptor is the memfd of the rings, which is in no quota */
};

struct output {
    struct buffer bytes;
    struct {
        const uint8_t *data;
        size_t size, offset; /* the value goes before bytes.data[offset] */
    } zero_copy;
    struct outgoing_batch *batch; /* NULL unless a Descriptors frame in `bytes` has not been written */
    uint64_t written;             /* the total since the connection began */
    bool is_discarded;            /* nothing more will be written */
};

/* Call this before a frame begins, for a value that has descriptors. It appends the Descriptors frame, and
 * retains them until that is written. `batch` and `zero_copy` must be empty. */
void output_announce_descriptors(struct output *output, struct value value);

/* Does the same for the memfd of the rings, and takes ownership of that. */
void output_announce_rings(struct output *output, int memfd);

/* Appends the value, and ends the frame that began at `start`. `zero_copy` must be empty. Returns true if the
 * value was not copied, and it must then stay valid until `written` reaches the present output_end. */
bool output_end_frame(struct output *output, size_t start, struct value value);

/* Writes as much as the channel takes. */
void output_flush(struct output *output, struct channel *channel);

/* Copies what is left of the `zero_copy` value into the buffer, so that the value can be freed. */
void output_copy_value(struct output *output);

void output_discard(struct output *output);

/* The value that `written` will have when all the present output has been written. */
static inline uint64_t output_end(const struct output *output) {
    return output->written + output->bytes.size + output->zero_copy.size;
}

static inline bool output_is_empty(const struct output *output) {
    return !output->bytes.size && !output->zero_copy.size;
}

static inline bool output_has_room(const struct output *output) {
    return output->bytes.size < OUTPUT_BATCH && !output->zero_copy.size && !output->batch &&
           !output->is_discarded;
}
