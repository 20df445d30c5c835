/* The batch that a Descriptors frame has announced. It lasts until the next frame has been handled. */
#pragma once

#include "daemon/actor/value.h"
#include "daemon/connection/descriptors/batch_queue.h"

struct frame_batch {
    struct batch batch;
    size_t announced; /* the frame's count */
    bool has_arrived;
    uint64_t used;           /* a bit for each index that a value has named */
    struct buffer copies[2]; /* of the frame's values: an answer has its error's data too */
    size_t copy_count;
};

/* Returns NULL if out of memory. With a count of 0 the batch has arrived, and is lost. */
struct frame_batch *frame_batch_new(size_t announced);

/* Releases the descriptors. Those that a message has retained stay open. Accepts NULL. */
void frame_batch_free(struct frame_batch *frame);

/* Validates one of the frame's values, and replaces it with a copy that points to the descriptors. The copy
 * lasts as long as the batch. `queue` is where the batch came from. */
int frame_batch_import(struct frame_batch *frame, const struct batch_queue *queue, struct value *value,
                       struct fault *fault);
