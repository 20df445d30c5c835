/* The two byte streams of a session, one in each direction. They deliver each byte once and in order, over
 * packets that NATS may lose. The method is go-back-N: a receiver drops everything after a gap and counts the
 * gap, and a sender that sees the count rise rewinds to the last byte that was acknowledged. Every packet
 * repeats the count, so a lost report is only delayed. This file does no I/O. A zeroed stream is new. */
#pragma once

#include "daemon/cluster/wire/codec.h"

enum { BYTE_STREAM_WINDOW = 4 << 20 }; /* the most bytes that are sent to one node and not yet acknowledged */

struct byte_stream {
    struct buffer out;                     /* outgoing records are appended here */
    uint64_t base;                         /* the stream offset of the first byte in `out` */
    uint64_t acknowledged, sent, furthest; /* stream offsets; a rewind lowers `sent`, but not `furthest` */
    uint64_t gaps_handled;

    struct buffer in; /* the start of an incoming record that is split across packets */
    uint64_t received, gaps;
    size_t wanted, skipped; /* how many bytes of that record to gather, and how many to drop after those */
};

void byte_stream_reset(struct byte_stream *stream);

/* The offset that the next record will have. */
static inline uint64_t byte_stream_end(const struct byte_stream *stream) {
    return stream->base + stream->out.size;
}

/* The bytes that have been written to `out` and not acknowledged. */
static inline size_t byte_stream_backlog(const struct byte_stream *stream) {
    return byte_stream_end(stream) - stream->acknowledged;
}

/* Sets the packet's stream fields, with up to `most` bytes. Call byte_stream_advance once the packet is sent.
 */
void byte_stream_fill_packet(const struct byte_stream *stream, struct packet *packet, size_t most);
void byte_stream_advance(struct byte_stream *stream, size_t size);

/* Applies the packet's acknowledgement, and trims packet->bytes to those that come next in the stream.
 * Returns false if the packet acknowledges bytes that were never sent. */
bool byte_stream_receive(struct byte_stream *stream, struct packet *packet);

enum byte_stream_result { BYTE_STREAM_NEED_MORE, BYTE_STREAM_RECORD, BYTE_STREAM_TRUNCATED };

/* Consumes `bytes` up to the end of the next record. If a split record's value would take more than `room` to
 * gather, only the record's head is returned, as BYTE_STREAM_TRUNCATED. `*record` is valid until the next
 * call. */
enum byte_stream_result byte_stream_next_record(struct byte_stream *stream, struct reader *bytes, size_t room,
                                                struct reader *record);

/* Frees the buffers that are empty. */
void byte_stream_trim(struct byte_stream *stream);
