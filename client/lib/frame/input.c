#include "client/lib/frame/input.h"

#include "proto/frame.h"

#include <errno.h>
#include <stdlib.h>

enum { LARGE_FRAME_SIZE = INPUT_SIZE / 2 };

ssize_t input_read(struct frame_reader *input, struct transport *transport) {
    if (input->large) {
        ssize_t got = transport_read(transport, input->large->frame + input->large_filled,
                                     input->large->frame_size - input->large_filled);
        input->large_filled += got > 0 ? (size_t)got : 0;
        return got;
    }
    input->end -= input->start;
    memmove(input->bytes, input->bytes + input->start, input->end);
    input->start = 0;
    ssize_t got = transport_read(transport, input->bytes + input->end, INPUT_SIZE - input->end);
    input->end += got > 0 ? (size_t)got : 0;
    return got;
}

static int parse_frame(iso_message *message, iso_message **out) {
    if (!message_parse(message)) {
        free(message);
        return -EPROTO;
    }
    *out = message;
    return 0;
}

static int parse_small_frame(struct frame_reader *input, iso_message *message, const uint8_t *original,
                             iso_message **out) {
    if (envelope_apply(&input->envelope, message, original)) {
        *out = message;
        return 0;
    }
    int error = parse_frame(message, out);
    if (!error && message->kind == ISO_POST)
        envelope_remember(&input->envelope, message, original);
    return error;
}

int input_next_frame(struct frame_reader *input, iso_message **out) {
    *out = NULL;
    iso_message *message = input->large;
    if (message) {
        if (input->large_filled < message->frame_size)
            return 0;
        input->large = NULL;
        return parse_frame(message, out);
    }

    if (input->end - input->start < FRAME_PREFIX_SIZE)
        return 0;
    const uint8_t *prefix = input->bytes + input->start;
    size_t present = input->end - input->start - FRAME_PREFIX_SIZE;
    uint32_t length = frame_length(prefix);
    if (length > input->max_frame_size)
        return -EPROTO;
    if (present >= length)
        present = length;
    else if (length < LARGE_FRAME_SIZE)
        return 0;

    message = message_new(length);
    if (!message)
        return -ENOMEM;
    memcpy(message->frame, prefix + FRAME_PREFIX_SIZE, present);
    input->start += FRAME_PREFIX_SIZE + present;
    if (present == length)
        return parse_small_frame(input, message, prefix + FRAME_PREFIX_SIZE, out);
    input->large = message;
    input->large_filled = present;
    return 0;
}

void input_clear(struct frame_reader *input) {
    free(input->large);
    input->large = NULL;
    input->start = input->end = 0;
}
