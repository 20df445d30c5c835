/* Batches of descriptors (docs/protocol.md), and the queue of those that have come through the socket. */
#pragma once

#include "proto/descriptor.h"

/* It owns its descriptors. One that the program has taken is -1. */
struct batch {
    struct batch *next;
    union {
        size_t lost_after; /* in a batch_queue: how many batches right behind this one were lost */
        size_t offset;     /* in the output: of its Descriptors frame */
        size_t cost;       /* in a message: what it adds to the size of an inbox */
    };
    size_t count;
    int descriptors[];
};

/* Returns an empty batch with room for `capacity` descriptors, or NULL if out of memory. */
struct batch *batch_new(size_t capacity);

/* Closes the descriptors. Accepts NULL. */
void batch_free(struct batch *batch);

/* A zeroed queue is empty. A lost batch keeps its place, and needs no memory. */
struct batch_queue {
    size_t lost_first;
    struct batch *first, *last;
};

/* Reads as recv does, without blocking, and queues a batch that comes with the bytes. */
ssize_t batch_queue_receive(struct batch_queue *queue, int socket, void *bytes, size_t size);

static inline bool batch_queue_is_empty(const struct batch_queue *queue) {
    return !queue->lost_first && !queue->first;
}

/* Removes the oldest batch. Returns NULL if that was lost, or if there is none. */
struct batch *batch_queue_take(struct batch_queue *queue);

void batch_queue_clear(struct batch_queue *queue);
