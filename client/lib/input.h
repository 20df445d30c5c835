/* Cuts the daemon's bytes into messages. Small frames are read many at a time, and copied out when they are
 * asked for. A large frame is read straight into its message. */
#pragma once

#include "client/lib/message.h"

enum { INPUT_SIZE = 64 * 1024 };

struct input {
    uint8_t *bytes; /* INPUT_SIZE of them */
    size_t start, end;
    iso_message *large; /* being filled; meanwhile `bytes` holds nothing */
    size_t large_filled;
    uint32_t longest_frame;
};

/* As transport_read. Only after input_next has run out of frames. */
ssize_t input_read(struct input *input, struct transport *transport);

/* Gives the next whole frame, or NULL. Returns 0, -ENOMEM (which loses nothing), or -EPROTO. */
int input_next(struct input *input, iso_message **out);

/* Forgets all that has been read. */
void input_clear(struct input *input);
