#include "client/lib/transport/batch.h"

#include <stdlib.h>
#include <unistd.h>

struct batch *batch_new(size_t capacity) {
    return calloc(1, sizeof(struct batch) + capacity * sizeof(int));
}

static void close_all(const int *descriptors, size_t count) {
    for (size_t index = 0; index < count; index++)
        if (descriptors[index] >= 0)
            close(descriptors[index]);
}

void batch_free(struct batch *batch) {
    if (batch)
        close_all(batch->descriptors, batch->count);
    free(batch);
}

static void add(struct batch_queue *queue, const struct received_batch *received) {
    struct batch *batch = received->is_truncated ? NULL : batch_new(received->count);
    if (!batch) {
        close_all(received->descriptors, received->count);
        ++*(queue->first ? &queue->last->lost_after : &queue->lost_first);
        return;
    }
    batch->count = received->count;
    memcpy(batch->descriptors, received->descriptors, batch->count * sizeof(int));
    *(queue->first ? &queue->last->next : &queue->first) = batch;
    queue->last = batch;
}

ssize_t batch_queue_receive(struct batch_queue *queue, int socket, void *bytes, size_t size) {
    struct received_batch received;
    ssize_t got = receive_with_descriptors(socket, bytes, size, &received);
    if (received.count || received.is_truncated)
        add(queue, &received);
    return got;
}

struct batch *batch_queue_take(struct batch_queue *queue) {
    struct batch *batch = queue->first;
    if (queue->lost_first || !batch) {
        queue->lost_first -= queue->lost_first != 0;
        return NULL;
    }
    queue->first = batch->next;
    queue->lost_first = batch->lost_after;
    return batch;
}

void batch_queue_clear(struct batch_queue *queue) {
    while (queue->first) {
        queue->lost_first = 0;
        batch_free(batch_queue_take(queue));
    }
    queue->lost_first = 0;
}
