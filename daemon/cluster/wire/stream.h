/* The two byte streams of a session, one in each direction. They deliver each byte once and in order, over
 * packets that NATS may lose. The method is go-back-N: a receiver drops everything after a gap and counts the
 * gap, and a sender that sees the count rise rewinds to the last byte that was acknowledged. Every packet
 * repeats the count, so a lost report is only delayed. This file does no I/O. A zeroed stream is new. */
#pragma once

#include "daemon/cluster/wire/codec.h"

enum { STREAM_WINDOW = 4 << 20 }; /* the most bytes that are sent to one node and not yet acknowledged */

struct stream {
    struct buffer out;                     /* outgoing records are appended here */
    uint64_t base;                         /* the stream offset of the first byte in `out` */
    uint64_t acknowledged, sent, furthest; /* stream offsets; a rewind lowers `sent`, but not `furthest` */
    uint64_t gaps_handled;

    struct buffer in; /* the start of an incoming record that is split across packets */
    uint64_t received, gaps;
    size_t wanted, skipped; /* how many bytes of that record to gather, and how many to drop after those */
};

void stream_reset(struct stream *stream);

/* The bytes that have been written to `out` and not acknowledged. */
static inline size_t stream_backlog(const struct stream *stream) {
    return stream->base + stream->out.size - stream->acknowledged;
}

/* Sets the packet's stream fields, with up to `most` bytes. Call stream_advance once the packet is sent. */
void stream_fill_packet(const struct stream *stream, struct packet *packet, size_t most);
void stream_advance(struct stream *stream, size_t size);

/* Applies the packet's acknowledgement, and trims packet->bytes to those that come next in the stream.
 * Returns false if the packet acknowledges bytes that were never sent. */
bool stream_receive(struct stream *stream, struct packet *packet);

enum stream_result { STREAM_NEED_MORE, STREAM_RECORD, STREAM_TRUNCATED };

/* Consumes `bytes` up to the end of the next record. If a split record's value would take more than `room` to
 * gather, only the record's head is returned, as STREAM_TRUNCATED. `*record` is valid until the next call. */
enum stream_result stream_next_record(struct stream *stream, struct reader *bytes, size_t room,
                                      struct reader *record);

/* Frees the buffers that are empty. */
void stream_trim(struct stream *stream);
