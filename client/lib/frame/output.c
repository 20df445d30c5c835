#include "client/lib/frame/output.h"

#include <errno.h>

bool output_queue_request(struct frame_writer *output, uint64_t id, const char *method, const void *params,
                          size_t size) {
    size_t start = output_begin_request(output, id, method);
    if (!params || !size)
        write_nil(&output->bytes);
    return output_end_frame(output, start, params, params ? size : 0);
}

static size_t subtract_up_to(size_t *total, size_t most) {
    size_t taken = *total < most ? *total : most;
    *total -= taken;
    return taken;
}

void output_insert_batch(struct frame_writer *output, size_t start, struct batch *batch) {
    struct buffer *bytes = &output->bytes;
    memmove(bytes->data + start + DESCRIPTORS_FRAME_SIZE, bytes->data + start, bytes->size - start);
    bytes->size += DESCRIPTORS_FRAME_SIZE;
    struct buffer gap = {.data = bytes->data + start, .capacity = DESCRIPTORS_FRAME_SIZE};
    frame_end(&gap, frame_begin(&gap, FRAME_DESCRIPTORS, batch->count), 0);
    batch->offset = start;
    struct batch **end = &output->batches;
    while (*end)
        end = &(*end)->next;
    *end = batch;
}

static void drop_first_batch(struct frame_writer *output) {
    struct batch *first = output->batches;
    output->batches = first->next;
    batch_free(first);
}

/* Writes until every batch is passed, or the transport takes no more. Returns 0 or a negative errno. */
static int write_batches(struct frame_writer *output, struct daemon_connection *connection) {
    struct buffer *bytes = &output->bytes;
    if (!output_copy_borrowed(output))
        return -ENOMEM;
    for (struct batch *first; (first = output->batches);) {
        enum batch_outcome outcome = BATCH_WAITS;
        size_t end = first->offset ? first->offset : first->next ? first->next->offset : bytes->size;
        struct iovec part = {bytes->data, end};
        ssize_t written = first->offset ? connection_write(connection, &part, 1)
                                        : connection_write_descriptors(connection, part, first, &outcome);
        if (outcome == BATCH_REFUSED)
            bytes->data[DESCRIPTORS_FRAME_SIZE - 1] = 0; /* the count */
        if (outcome != BATCH_WAITS)
            drop_first_batch(output);
        if (written < 0 || (!written && outcome == BATCH_WAITS))
            return (int)written;
        buffer_consume(bytes, (size_t)written);
        for (struct batch *batch = output->batches; batch; batch = batch->next)
            batch->offset -= (size_t)written;
    }
    return 0;
}

int output_write(struct frame_writer *output, struct daemon_connection *connection) {
    if (output->batches) {
        int error = write_batches(output, connection);
        if (error || output->batches)
            return error;
    }
    struct buffer *bytes = &output->bytes;
    size_t before = output->borrowed_size ? output->borrowed_at : bytes->size;
    struct iovec parts[CONNECTION_MAX_PARTS] = {{bytes->data, before}};
    if (output->borrowed_size) {
        parts[1] = (struct iovec){(void *)output->borrowed, output->borrowed_size};
        parts[2] = (struct iovec){bytes->data + before, bytes->size - before};
    }
    ssize_t result = connection_write(connection, parts, output->borrowed_size ? 3 : 1);
    if (result <= 0)
        return (int)result;

    size_t written = (size_t)result;
    size_t of_before = subtract_up_to(&written, before);
    if (output->borrowed_size) {
        size_t of_borrowed = subtract_up_to(&written, output->borrowed_size);
        output->borrowed += of_borrowed;
        output->borrowed_size -= of_borrowed;
        output->borrowed_at -= of_before;
    }
    buffer_consume(bytes, of_before + written);
    if (output_is_empty(output) && bytes->capacity > 4UL * OUTPUT_BATCH_SIZE)
        buffer_deinit(bytes);
    return 0;
}

bool output_copy_borrowed(struct frame_writer *output) {
    struct buffer *bytes = &output->bytes;
    if (!output->borrowed_size)
        return true;
    if (!buffer_reserve(bytes, output->borrowed_size))
        return false;
    uint8_t *hole = bytes->data + output->borrowed_at;
    memmove(hole + output->borrowed_size, hole, bytes->size - output->borrowed_at);
    memcpy(hole, output->borrowed, output->borrowed_size);
    bytes->size += output->borrowed_size;
    output->borrowed_size = 0;
    return true;
}

void output_deinit(struct frame_writer *output) {
    buffer_deinit(&output->bytes);
    output->borrowed_size = 0;
    while (output->batches)
        drop_first_batch(output);
}
