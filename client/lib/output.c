#include "client/lib/output.h"

static size_t take(size_t *total, size_t most) {
    size_t taken = *total < most ? *total : most;
    *total -= taken;
    return taken;
}

int output_write(struct output *output, struct link *link) {
    struct buffer *bytes = &output->bytes;
    size_t before = output->borrowed_size ? output->borrowed_at : bytes->size;
    struct iovec parts[3] = {{bytes->data, before}};
    if (output->borrowed_size) {
        parts[1] = (struct iovec){(void *)output->borrowed, output->borrowed_size};
        parts[2] = (struct iovec){bytes->data + before, bytes->size - before};
    }
    ssize_t result = link_write(link, parts, output->borrowed_size ? 3 : 1);
    if (result <= 0)
        return (int)result;

    size_t written = (size_t)result;
    size_t of_before = take(&written, before);
    if (output->borrowed_size) {
        size_t of_borrowed = take(&written, output->borrowed_size);
        output->borrowed += of_borrowed;
        output->borrowed_size -= of_borrowed;
        output->borrowed_at -= of_before;
    }
    buffer_consume(bytes, of_before + written);
    if (output_is_empty(output) && bytes->capacity > 4UL * OUTPUT_BATCH_SIZE)
        buffer_deinit(bytes);
    return 0;
}

bool output_return_borrowed(struct output *output) {
    struct buffer *bytes = &output->bytes;
    if (!output->borrowed_size)
        return true;
    if (!buffer_reserve(bytes, output->borrowed_size))
        return false;
    uint8_t *gap = bytes->data + output->borrowed_at;
    memmove(gap + output->borrowed_size, gap, bytes->size - output->borrowed_at);
    memcpy(gap, output->borrowed, output->borrowed_size);
    bytes->size += output->borrowed_size;
    output->borrowed_size = 0;
    return true;
}

void output_deinit(struct output *output) {
    buffer_deinit(&output->bytes);
    output->borrowed_size = 0;
}
