#include "daemon/connection/descriptors/frame_batch.h"

#include "proto/validate.h"

#include <inttypes.h>
#include <stdlib.h>

static_assert(MESSAGE_MAX_DESCRIPTORS <= 64, "`used` has a bit for each descriptor");

struct frame_batch *frame_batch_new(size_t announced) {
    struct frame_batch *frame = malloc(sizeof *frame);
    if (frame)
        *frame = (struct frame_batch){
            .batch.state = BATCH_NOT_SENT, .announced = announced, .has_arrived = announced == 0};
    return frame;
}

void frame_batch_free(struct frame_batch *frame) {
    if (!frame)
        return;
    batch_clear(&frame->batch);
    while (frame->copy_count)
        buffer_deinit(&frame->copies[--frame->copy_count]);
    free(frame);
}

/* Finds the descriptors that the value names, in its order. */
static int resolve(struct frame_batch *frame, struct value value, int *descriptors, struct fault *fault) {
    struct reader reader = reader_of(value.data, value.size);
    for (const uint8_t *bytes; (bytes = reader_find_descriptor(&reader));) {
        uint64_t index = descriptor_value_get(bytes);
        if (index >= frame->batch.count)
            return fault_set(fault, ISO_E_INVALID,
                             "the message names descriptor %" PRIu64 ", and its batch has only %d, from 0",
                             index, frame->batch.count);
        if (frame->used >> index & 1)
            return fault_set(fault, ISO_E_INVALID, "the message names descriptor %" PRIu64 " twice", index);
        frame->used |= UINT64_C(1) << index;
        *descriptors++ = frame->batch.descriptors[index];
    }
    return 0;
}

int frame_batch_import(struct frame_batch *frame, const struct batch_queue *queue, struct value *value,
                       struct fault *fault) {
    assert(frame->has_arrived && frame->copy_count < sizeof frame->copies / sizeof *frame->copies);
    int descriptors[MESSAGE_MAX_DESCRIPTORS];
    int error = batch_queue_check(queue, &frame->batch, fault);
    if (error || (error = validate_message_with_descriptors(value->data, value->size, fault)) ||
        (error = resolve(frame, *value, descriptors, fault)))
        return error;
    struct buffer *copy = &frame->copies[frame->copy_count++];
    uint32_t referenced_size = value_import(copy, *value, descriptors);
    if (copy->failed)
        return fault_no_memory(fault);
    *value = (struct value){copy->data, (uint32_t)copy->size, referenced_size};
    return 0;
}
