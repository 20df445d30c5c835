/* A frame: a 4-byte big-endian length, then one msgpack array that starts with its kind. */
#pragma once

#include "proto/writer.h"

enum {
    PROTOCOL_VERSION = 1,
    FRAME_PREFIX_SIZE = 4,
    FRAME_ENVELOPE_LIMIT = 4096, /* bytes that a frame may hold beyond `message_size` */
};

enum frame_kind {
    FRAME_REQUEST = 1,
    FRAME_RESULT,
    FRAME_POST,
    FRAME_CALL,
    FRAME_DELIVERY,
    FRAME_SWITCH,
    /* These three are only for a client that has asked for `reports` in hello. */
    FRAME_FINISHED,
    FRAME_RETURN,
    FRAME_WAITING,
    FRAME_PART,
    FRAME_READ,
    FRAME_CANCEL,
    FRAME_BEGIN,
    FRAME_DESCRIPTORS,
    FRAME_START, /* only for a client that sends reports */
};

/* The flow control of a stream, in bytes. A part costs its size, the overhead, and more for each descriptor,
 * so that a full window stays far within a user's quota of those. */
enum {
    PART_OVERHEAD = 128,
    PART_DESCRIPTOR_COST = 8 << 10,
    STREAM_WINDOW = 1 << 20,
    STREAM_READ_STEP = STREAM_WINDOW / 4
};

/* The frame [6, 0], with its prefix. A side sends it last on the socket, and later frames in the ring. */
#define SWITCH_FRAME "\0\0\0\3\x92\6\0"
enum { SWITCH_FRAME_SIZE = sizeof SWITCH_FRAME - 1 };

enum { DESCRIPTORS_FRAME_SIZE = FRAME_PREFIX_SIZE + 3 }; /* of [14, count], whose last byte is the count */

static inline uint32_t frame_element_count(enum frame_kind kind) {
    switch (kind) {
    case FRAME_DELIVERY:
        return 6;
    case FRAME_POST:
    case FRAME_CALL:
        return 5;
    case FRAME_REQUEST:
    case FRAME_RESULT:
        return 4;
    case FRAME_FINISHED:
    case FRAME_RETURN:
    case FRAME_PART:
    case FRAME_READ:
        return 3;
    default:
        return 2;
    }
}

/* The length in a frame's prefix, which does not count the prefix. */
static inline uint32_t frame_length(const uint8_t *prefix) {
    uint32_t length;
    memcpy(&length, prefix, sizeof length);
    return be32toh(length);
}

/* Starts a frame with its kind and its second element, an id or a port. Returns the offset for frame_end. */
static inline size_t frame_begin(struct buffer *out, enum frame_kind kind, uint64_t id) {
    size_t start = out->size;
    const uint8_t head[] = {0, 0, 0, 0, 0x90 | frame_element_count(kind), kind};
    buffer_append(out, head, sizeof head);
    write_uint(out, id);
    return start;
}

/* Fills in the length prefix, counting `tail_size` more bytes that the caller appends or sends separately. */
static inline void frame_end(struct buffer *out, size_t start, size_t tail_size) {
    uint32_t length = htobe32((uint32_t)(out->size - start - FRAME_PREFIX_SIZE + tail_size));
    if (!out->failed)
        memcpy(out->data + start, &length, sizeof length);
}
