/* Frames on their way out. Small ones gather in a buffer, to be written together. A large message is not
 * copied: it is borrowed, and written from where the program has it. */
#pragma once

#include "client/lib/link.h"
#include "proto/frame.h"

enum {
    OUTPUT_BATCH_SIZE = 64 * 1024, /* worth a write */
    OUTPUT_BORROW_SIZE = 32 * 1024,
};

struct output {
    struct buffer bytes;
    const uint8_t *borrowed;
    size_t borrowed_size;
    size_t borrowed_at; /* where in `bytes` it belongs */
};

/* Ends the frame that began at `start` with `body`. Without memory it takes the frame back and is false.
 * Whoever passes a large body must see it written, or call output_return_borrowed, before returning. */
static inline bool output_end_frame(struct output *output, size_t start, const void *body, size_t size) {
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

/* Starts a request, whose params come next. Returns where, for output_end_frame. */
static inline size_t output_begin_request(struct output *output, uint64_t id, const char *method) {
    size_t start = frame_begin(&output->bytes, FRAME_REQUEST, id);
    write_text(&output->bytes, method);
    return start;
}

static inline bool output_is_empty(const struct output *output) {
    return !output->bytes.size && !output->borrowed_size;
}

/* Writes what there is room for. Returns 0 or a negative errno. */
int output_write(struct output *output, struct link *link);

/* Copies what is left of a borrowed message. False if there is no memory. */
bool output_return_borrowed(struct output *output);

void output_deinit(struct output *output);
