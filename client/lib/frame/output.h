/* Buffers outgoing frames, so that small ones are written together. A large body is not copied: it is
 * borrowed, and written from the program's own memory. */
#pragma once

#include "client/lib/transport/connection.h"
#include "proto/frame.h"

enum {
    OUTPUT_BATCH_SIZE = 64 * 1024, /* this much is written even with ISO_MORE */
    OUTPUT_BORROW_SIZE = 32 * 1024,
};

struct frame_writer {
    struct buffer bytes;
    const uint8_t *borrowed;
    size_t borrowed_size;
    size_t borrowed_at;    /* the offset in `bytes` at which the borrowed body belongs */
    struct batch *batches; /* those that have not been passed, oldest first */
};

/* Ends the frame at `start` with `body`. If out of memory, removes the frame and returns false. A caller that
 * passes a large body must write it, or call output_copy_borrowed, before it returns to the program. */
static inline bool output_end_frame(struct frame_writer *output, size_t start, const void *body,
                                    size_t size) {
    frame_end(&output->bytes, start, size);
    if (size < OUTPUT_BORROW_SIZE)
        buffer_append(&output->bytes, body, size);
    if (output->bytes.failed) {
        buffer_truncate(&output->bytes, start);
        return false;
    }
    if (size >= OUTPUT_BORROW_SIZE) {
        output->borrowed = body;
        output->borrowed_size = size;
        output->borrowed_at = output->bytes.size;
    }
    return true;
}

/* Starts a request frame, whose params come next. Returns its offset, for output_end_frame. */
static inline size_t output_begin_request(struct frame_writer *output, uint64_t id, const char *method) {
    size_t start = frame_begin(&output->bytes, FRAME_REQUEST, id);
    write_text(&output->bytes, method);
    return start;
}

/* Queues a whole request, with nil for its params if there are none. Returns as output_end_frame does. */
bool output_queue_request(struct frame_writer *output, uint64_t id, const char *method, const void *params,
                          size_t size);

static inline bool output_is_empty(const struct frame_writer *output) {
    return !output->bytes.size && !output->borrowed_size;
}

/* Gives the batch to the last frame, which is at `start`. `bytes` must have room for the Descriptors frame,
 * and nothing may be borrowed. */
void output_insert_batch(struct frame_writer *output, size_t start, struct batch *batch);

/* Returns true if the output holds only its own bytes, so that it may wait for more frames. */
static inline bool output_can_wait(const struct frame_writer *output) {
    return !output->borrowed_size && !output->batches;
}

/* Writes as much as the transport takes. Returns 0 or a negative errno. */
int output_write(struct frame_writer *output, struct daemon_connection *connection);

/* Copies the unwritten part of a borrowed body into `bytes`. Returns false if out of memory. */
bool output_copy_borrowed(struct frame_writer *output);

void output_deinit(struct frame_writer *output);
