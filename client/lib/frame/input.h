/* Splits the bytes from the daemon into messages. Small frames are read many at a time into `bytes`, and
 * copied out one by one. A large frame is read straight into its message. */
#pragma once

#include "client/lib/frame/message.h"

enum { INPUT_SIZE = 64 * 1024 };

struct frame_reader {
    uint8_t *bytes; /* a buffer of INPUT_SIZE bytes */
    size_t start, end;
    iso_message *large; /* a partly read large frame, during which `bytes` is empty */
    size_t large_filled;
    uint32_t max_frame_size;
    struct envelope_cache envelope;
};

/* Reads once, and returns as transport_read does. Call it only when input_next_frame has no more frames. */
ssize_t input_read(struct frame_reader *input, struct transport *transport);

/* Sets `*out` to the next whole frame, or NULL. Returns 0, -ENOMEM (which loses no input), or -EPROTO. */
int input_next_frame(struct frame_reader *input, iso_message **out);

static inline bool input_has_bytes(const struct frame_reader *input) {
    return input->start != input->end;
}

/* Discards all buffered input. */
void input_clear(struct frame_reader *input);
