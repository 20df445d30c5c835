#include "daemon/cluster/wire/byte_stream.h"

#include "proto/frame.h"

#include <sys/param.h>

void byte_stream_reset(struct byte_stream *stream) {
    buffer_deinit(&stream->out);
    buffer_deinit(&stream->in);
    *stream = (struct byte_stream){0};
}

void byte_stream_fill_packet(const struct byte_stream *stream, struct packet *packet, size_t most) {
    size_t start = stream->sent - stream->base,
           room = BYTE_STREAM_WINDOW - (stream->sent - stream->acknowledged);
    size_t size = MIN(MIN(most, room), stream->out.size - start);
    packet->offset = stream->sent;
    packet->gaps_handled = stream->gaps_handled;
    packet->received = stream->received;
    packet->gaps = stream->gaps;
    packet->bytes = reader_of(size ? (const void *)(stream->out.data + start) : "", size);
}

void byte_stream_advance(struct byte_stream *stream, size_t size) {
    stream->sent += size;
    stream->furthest = MAX(stream->furthest, stream->sent);
}

static void acknowledge(struct byte_stream *stream, uint64_t received) {
    stream->acknowledged = MAX(stream->acknowledged, received);
    stream->sent = MAX(stream->sent, received);
    /* Dropping the acknowledged bytes moves the rest, so wait until the rest is much the smaller part. */
    size_t done = stream->acknowledged - stream->base;
    if (done / 2 >= byte_stream_backlog(stream)) {
        buffer_consume(&stream->out, done);
        stream->base += done;
    }
}

bool byte_stream_receive(struct byte_stream *stream, struct packet *packet) {
    if (packet->received > stream->furthest)
        return false;
    acknowledge(stream, packet->received);
    if (packet->gaps > stream->gaps_handled) {
        stream->gaps_handled = packet->gaps;
        stream->sent = stream->acknowledged;
    }
    size_t size = reader_left(&packet->bytes), stale = size;
    if (packet->offset <= stream->received)
        stale = MIN(size, stream->received - packet->offset);
    else if (packet->gaps_handled == stream->gaps) /* otherwise this gap is counted already */
        stream->gaps++;
    packet->bytes.at += stale;
    stream->received += size - stale;
    return true;
}

static size_t take(struct reader *bytes, size_t most) {
    size_t size = MIN(most, reader_left(bytes));
    bytes->at += size;
    return size;
}

static bool gather(struct byte_stream *stream, struct reader *bytes, size_t total) {
    const uint8_t *start = bytes->at;
    buffer_append(&stream->in, start, take(bytes, total - stream->in.size));
    return stream->in.size == total;
}

enum byte_stream_result byte_stream_next_record(struct byte_stream *stream, struct reader *bytes, size_t room,
                                                struct reader *record) {
    if (!stream->wanted) {
        stream->skipped -= take(bytes, stream->skipped);
        size_t left = reader_left(bytes);
        if (!stream->in.size && left >= RECORD_PREFIX_SIZE &&
            frame_length(bytes->at) <= left - RECORD_PREFIX_SIZE) {
            *record = reader_of(bytes->at + RECORD_PREFIX_SIZE, frame_length(bytes->at));
            bytes->at = record->end;
            return BYTE_STREAM_RECORD;
        }
        if (!gather(stream, bytes, RECORD_PREFIX_SIZE))
            return BYTE_STREAM_NEED_MORE;
        size_t length = frame_length(stream->in.data);
        stream->skipped = length > room + RECORD_HEAD_LIMIT ? length - RECORD_HEAD_LIMIT : 0;
        stream->wanted = RECORD_PREFIX_SIZE + length - stream->skipped;
    }
    if (!gather(stream, bytes, stream->wanted))
        return BYTE_STREAM_NEED_MORE;
    *record = reader_of(stream->in.data + RECORD_PREFIX_SIZE, stream->wanted - RECORD_PREFIX_SIZE);
    stream->in.size = stream->wanted = 0;
    return stream->skipped ? BYTE_STREAM_TRUNCATED : BYTE_STREAM_RECORD;
}

void byte_stream_trim(struct byte_stream *stream) {
    if (!stream->out.size)
        buffer_deinit(&stream->out);
    if (!stream->in.size)
        buffer_deinit(&stream->in);
}
