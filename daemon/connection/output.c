#include "daemon/connection/output.h"

#include "proto/frame.h"

#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

enum { MIN_ZERO_COPY_SIZE = 16 << 10 };

/* Returns false if out of memory. The frame then tells the client that the batch is lost. */
static bool announce(struct output *output, struct outgoing_batch batch) {
    assert(!output->batch && !output->zero_copy.size);
    batch.position = output_end(output);
    if ((output->batch = malloc(sizeof batch)))
        *output->batch = batch;
    size_t count = output->batch ? batch.batch.count : 0;
    frame_end(&output->bytes, frame_begin(&output->bytes, FRAME_DESCRIPTORS, count), 0);
    return output->batch;
}

void output_announce_descriptors(struct output *output, struct value value) {
    struct outgoing_batch next = {0};
    size_t count = value_list_descriptors(value, next.batch.descriptors);
    assert(count && count <= MESSAGE_MAX_DESCRIPTORS);
    next.batch.count = (uint8_t)count;
    if (announce(output, next))
        for (size_t index = 0; index < count; index++)
            descriptor_retain(next.batch.descriptors[index]);
}

void output_announce_rings(struct output *output, int memfd) {
    if (!announce(output, (struct outgoing_batch){{.count = 1, .descriptors = {memfd}}, .is_rings = true}))
        close(memfd);
}

static void drop_batch(struct output *output) {
    if (output->batch && output->batch->is_rings)
        close(output->batch->batch.descriptors[0]);
    else if (output->batch)
        batch_clear(&output->batch->batch);
    free(output->batch);
    output->batch = NULL;
}

/* Writes what is ahead of the batch, and then passes the batch. Returns false if that has to wait. */
static __attribute__((noinline)) bool flush_batch(struct output *output, struct channel *channel) {
    struct buffer *bytes = &output->bytes;
    while (output->batch) {
        size_t ahead = (size_t)(output->batch->position - output->written);
        struct iovec part = {bytes->data, ahead ? ahead : bytes->size};
        ssize_t sent;
        if (ahead) {
            if ((sent = channel_write(channel, &part, 1)) < 0)
                output_discard(output);
            if (sent <= 0)
                return false;
        } else if (channel_write_batch(channel, &part, &output->batch->batch, &sent)) {
            drop_batch(output);
        } else {
            return false;
        }
        if (sent < 0) {
            bytes->data[DESCRIPTORS_FRAME_SIZE - 1] = 0; /* the count */
            log_rate_limited(&channel->owner->broker->refusal_log,
                             "the kernel would not pass descriptors to %s, so their message has failed",
                             actor_title(channel->owner).text);
            return true;
        }
        output->written += (size_t)sent;
        buffer_consume(bytes, (size_t)sent);
    }
    return true;
}

bool output_end_frame(struct output *output, size_t start, struct value value) {
    bool is_zero_copy = value.size >= MIN_ZERO_COPY_SIZE && !value.referenced_size;
    if (is_zero_copy) {
        output->zero_copy.data = value.data;
        output->zero_copy.size = value.size;
        output->zero_copy.offset = output->bytes.size;
    } else if (value.referenced_size) {
        value_export(&output->bytes, value, DESCRIPTOR_AS_INDEX);
    } else {
        buffer_append(&output->bytes, value.data, value.size);
    }
    frame_end(&output->bytes, start, is_zero_copy ? value.size : 0);
    return is_zero_copy;
}

void output_flush(struct output *output, struct channel *channel) {
    /* After a failed allocation bytes are missing, so the peer would misread the frames, or wait for ever. */
    if (output->bytes.failed)
        channel_abort(channel);
    if (output->bytes.failed || output->is_discarded) {
        output_discard(output);
        return;
    }
    if (output->batch && !flush_batch(output, channel))
        return;
    size_t done = 0; /* how much of `bytes` has been written */
    while (done < output->bytes.size || output->zero_copy.size) {
        size_t offset = output->zero_copy.size ? output->zero_copy.offset : output->bytes.size;
        struct iovec parts[] = {{output->bytes.data + done, offset - done},
                                {(void *)output->zero_copy.data, output->zero_copy.size},
                                {output->bytes.data + offset, output->bytes.size - offset}};
        ssize_t sent = channel_write(channel, parts, output->zero_copy.size ? 3 : 1);
        if (sent < 0) {
            output_discard(output);
            return;
        }
        if (!sent)
            break;
        size_t after_offset = (size_t)sent - MIN((size_t)sent, offset - done);
        size_t of_value = MIN(after_offset, output->zero_copy.size);
        if (of_value)
            output->zero_copy.data += of_value;
        output->zero_copy.size -= of_value;
        output->written += (size_t)sent;
        done += (size_t)sent - of_value;
    }
    output->zero_copy.offset -= output->zero_copy.size ? done : 0;
    buffer_consume(&output->bytes, done);
}

void output_copy_value(struct output *output) {
    struct buffer *bytes = &output->bytes;
    size_t size = output->zero_copy.size, offset = output->zero_copy.offset;
    output->zero_copy.size = 0;
    if (!size || !buffer_reserve(bytes, size))
        return;
    memmove(bytes->data + offset + size, bytes->data + offset, bytes->size - offset);
    memcpy(bytes->data + offset, output->zero_copy.data, size);
    bytes->size += size;
}

void output_discard(struct output *output) {
    buffer_deinit(&output->bytes);
    drop_batch(output);
    output->zero_copy.size = 0;
    output->is_discarded = true;
}
