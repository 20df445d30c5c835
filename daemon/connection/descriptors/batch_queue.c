#include "daemon/connection/descriptors/batch_queue.h"

#include <stdlib.h>

/* A ring full of the smallest frames needs less, so only batches that no frame takes can come to this. */
enum { MOST_QUEUED_BYTES = 256 << 10 };

static size_t stored_size(const struct batch *batch) {
    return offsetof(struct batch, descriptors) + batch->count * sizeof(int);
}

void batch_clear(struct batch *batch) {
    while (batch->count)
        descriptor_release(batch->descriptors[--batch->count]);
}

static enum batch_state adopt(struct batch_queue *queue, const struct received_batch *received) {
    if (received->is_truncated || received->count > MESSAGE_MAX_DESCRIPTORS) {
        descriptors_discard(queue->quota, received->descriptors, received->count);
        return received->is_truncated ? BATCH_TRUNCATED : BATCH_TOO_LARGE;
    }
    struct fault fault;
    if (!descriptors_adopt(queue->quota, queue->limits, received->descriptors, received->count, &fault))
        return BATCH_WHOLE;
    if (queue->refusal || (queue->refusal = malloc(sizeof fault)))
        *queue->refusal = fault;
    return BATCH_PAST_QUOTA;
}

bool batch_queue_add(struct batch_queue *queue, const struct received_batch *received) {
    struct batch batch = {.state = (uint8_t)adopt(queue, received)};
    if (batch.state == BATCH_WHOLE) {
        batch.count = (uint8_t)received->count;
        memcpy(batch.descriptors, received->descriptors, batch.count * sizeof(int));
    }
    if (queue->start > queue->batches.size / 2) {
        buffer_consume(&queue->batches, queue->start);
        queue->start = 0;
    }
    if (queue->batches.size - queue->start > MOST_QUEUED_BYTES ||
        !buffer_reserve(&queue->batches, stored_size(&batch))) {
        batch_clear(&batch);
        return false;
    }
    buffer_append(&queue->batches, &batch, stored_size(&batch));
    return true;
}

bool batch_queue_take(struct batch_queue *queue, struct batch *out) {
    if (queue->start == queue->batches.size)
        return false;
    const uint8_t *oldest = queue->batches.data + queue->start;
    memcpy(out, oldest, offsetof(struct batch, descriptors));
    memcpy(out, oldest, stored_size(out));
    queue->start += stored_size(out);
    if (queue->start == queue->batches.size) {
        buffer_deinit(&queue->batches);
        queue->start = 0;
    }
    return true;
}

int batch_queue_check(const struct batch_queue *queue, const struct batch *batch, struct fault *fault) {
    switch (batch->state) {
    case BATCH_TRUNCATED:
        return fault_set(fault, ISO_E_LIMIT,
                         "the daemon could not receive the descriptors, since it is at its limit on open "
                         "files or a security policy forbids it");
    case BATCH_TOO_LARGE:
        return fault_set(fault, ISO_E_TOO_LARGE, "a message may hold at most %d descriptors",
                         MESSAGE_MAX_DESCRIPTORS);
    case BATCH_PAST_QUOTA:
        return fault_set(fault, ISO_E_LIMIT, "%s", queue->refusal ? queue->refusal->text : "out of memory");
    case BATCH_NOT_SENT:
        return fault_set(
            fault, ISO_E_LIMIT,
            "the kernel would not pass the descriptors to the daemon; it refuses when a user has "
            "more of them in sockets than the sender's limit on open files");
    default:
        return 0;
    }
}

void batch_queue_deinit(struct batch_queue *queue) {
    for (struct batch batch; batch_queue_take(queue, &batch);)
        batch_clear(&batch);
    buffer_deinit(&queue->batches);
    free(queue->refusal);
    if (queue->quota)
        descriptor_quota_release(queue->quota);
}
