#include "proto/buffer.h"

#include <stdlib.h>

enum { MIN_CAPACITY = 128 };

bool buffer_grow(struct buffer *buffer, size_t extra) {
    uint8_t *data = NULL;
    size_t capacity = buffer->capacity ? buffer->capacity * 2 : MIN_CAPACITY;
    if (extra < SIZE_MAX / 2 - buffer->size) {
        if (capacity < buffer->size + extra)
            capacity = buffer->size + extra;
        data = realloc(buffer->data, capacity);
    }
    if (!data) {
        buffer->failed = true;
        return false;
    }
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

void buffer_deinit(struct buffer *buffer) {
    free(buffer->data);
    *buffer = (struct buffer){0};
}

void buffer_consume(struct buffer *buffer, size_t size) {
    buffer->size -= size;
    if (size && buffer->size)
        memmove(buffer->data, buffer->data + size, buffer->size);
}
