/* The bytes that two daemons exchange during one session, in order and once, over packets that NATS may
 * lose. A receiver drops whatever follows a gap and counts the gap; a sender that sees the count change goes
 * back to what was received. Both numbers are in every packet, so losing the complaint only delays it.
 * It is only a data structure. Zeroed, it is at its start. */
#pragma once

#include "daemon/cluster/envelope.h"

enum { STREAM_WINDOW = 4 << 20 }; /* the most that is inside NATS on its way to one node */

struct stream {
    struct buffer out;                     /* records are appended here */
    uint64_t base;                         /* the offset of its first byte */
    uint64_t acknowledged, sent, furthest; /* offsets */
    uint64_t round;

    struct buffer in; /* the start of a record */
    uint64_t received, gaps;
    size_t wanted, skipped; /* of that record: how much to gather, and how much to drop after that */
};

void stream_reset(struct stream *stream);

/* What has been written and not acknowledged. */
static inline size_t stream_backlog(const struct stream *stream) {
    return stream->base + stream->out.size - stream->acknowledged;
}

/* Fills in the packet's part, with up to `most` bytes. stream_advance follows if it is sent. */
void stream_fill(const struct stream *stream, struct packet *packet, size_t most);
void stream_advance(struct stream *stream, size_t size);

/* Leaves in the packet only the bytes that are next. False if it acknowledges what was never sent. */
bool stream_heed(struct stream *stream, struct packet *packet);

enum piece { PIECE_NONE, PIECE_WHOLE, PIECE_HEAD };

/* Takes the next record from `bytes` and what came before them. Of one with a value that would need more
 * than `room` to gather, it gives only the head. The view lasts until the next call. */
enum piece stream_next(struct stream *stream, struct reader *bytes, size_t room, struct reader *record);

/* Frees what it keeps only for speed. */
void stream_trim(struct stream *stream);
