/* The batches of descriptors that a connection has received, until frames take them (docs/protocol.md). */
#pragma once

#include "daemon/actor/descriptor.h"
#include "proto/descriptor.h"

enum batch_state { BATCH_WHOLE, BATCH_TRUNCATED, BATCH_TOO_LARGE, BATCH_PAST_QUOTA, BATCH_NOT_SENT };

/* A whole batch has a reference to each of its descriptors. Any other has lost them, and has a count of 0. */
struct batch {
    uint8_t state; /* an enum batch_state */
    uint8_t count;
    int descriptors[MESSAGE_MAX_DESCRIPTORS];
};

/* Releases the descriptors, and leaves the batch empty. */
void batch_clear(struct batch *batch);

struct batch_queue {
    struct descriptor_quota *quota; /* retained; of the client's user */
    const struct limits *limits;
    struct buffer batches; /* each is a struct batch that is cut off after its descriptors */
    size_t start;          /* the offset of the oldest */
    struct fault *refusal; /* why the latest batch that was past the quota was; or NULL */
};

/* Takes ownership of the descriptors. Returns false if the queue has no room. It is then out of step, and
 * no frame may take a batch from it. */
bool batch_queue_add(struct batch_queue *queue, const struct received_batch *received);

/* Moves the oldest batch to `out`. Returns false if there is none. */
bool batch_queue_take(struct batch_queue *queue, struct batch *out);

/* Returns 0 for a whole batch, or else the error for the frame that it belongs to. */
int batch_queue_check(const struct batch_queue *queue, const struct batch *batch, struct fault *fault);

void batch_queue_deinit(struct batch_queue *queue);
