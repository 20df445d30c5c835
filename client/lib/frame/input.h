/* Splits the bytes from the daemon into messages. Small frames are read many at a time into `bytes`, and
 * copied out one by one. A large frame is read straight into its message. */
#pragma once

#include "client/lib/frame/message.h"

enum { INPUT_SIZE = 64 * 1024 };

/* The posts of a stream differ only in their values, and from a pattern also in their names. So the envelope
 * of the latest post, which is its frame up to those, is kept with what was parsed from it. A zeroed cache is
 * empty. */
struct envelope_cache {
    iso_port port;
    iso_sender sender;
    uint8_t size;
    bool has_name; /* a name comes between the envelope and the value */
    uint8_t bytes[UINT8_MAX];
};

struct frame_reader {
    uint8_t *bytes; /* a buffer of INPUT_SIZE bytes */
    size_t start, end;
    iso_message *large; /* a partly read large frame, during which `bytes` is empty */
    size_t large_filled;
    uint32_t max_frame_size;
    size_t scanned;        /* the frames in `bytes` before this offset are known not to be Cancel frames */
    uint64_t emptied_at;   /* the coarse time of the latest read, or 0 if that may have left bytes behind */
    bool times_reads;      /* false until input_is_stale is first used, which a mere caller never does */
    bool has_announcement; /* the last frame was a Descriptors frame */
    struct batch *batch;   /* the one that it announced, or NULL if that was lost */
    struct envelope_cache envelope;
};

/* Reads once, and returns as transport_read does. Call it only when input_next_frame has no more frames. */
ssize_t input_read(struct frame_reader *input, struct transport *transport);

/* Sets `*out` to the next whole frame, or NULL. Returns 0, -ENOMEM (which loses no input), or -EPROTO. */
int input_next_frame(struct frame_reader *input, iso_message **out);

static inline bool input_has_bytes(const struct frame_reader *input) {
    return input->start != input->end;
}

/* Returns false if a read has emptied the transport within this tick of the coarse clock. */
static inline bool input_is_stale(struct frame_reader *input) {
    input->times_reads = true;
    return input->emptied_at != nanoseconds_now_coarse();
}

bool input_has_cancel_slow(struct frame_reader *input, struct transport *transport);

/* Returns true if a Cancel frame is buffered. If the input is stale, this first fills the buffer, and leaves
 * an error for the next read to find. It allocates nothing, and looks at each frame only once. */
static inline bool input_has_cancel(struct frame_reader *input, struct transport *transport) {
    return (input_has_bytes(input) || input_is_stale(input)) && input_has_cancel_slow(input, transport);
}

/* Discards all buffered input. */
void input_clear(struct frame_reader *input);
