/* A growable byte buffer. A zeroed buffer is empty and owns nothing. An allocation failure is sticky, so a
 * writer appends freely and checks `failed` once, at the end. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct buffer {
    uint8_t *data;
    size_t size, capacity;
    bool failed; /* an allocation failed, and bytes are missing */
};

bool buffer_grow(struct buffer *buffer, size_t extra);
void buffer_deinit(struct buffer *buffer);

/* Makes room for `extra` bytes at data + size. */
static inline bool buffer_reserve(struct buffer *buffer, size_t extra) {
    return (buffer->data && extra <= buffer->capacity - buffer->size) || buffer_grow(buffer, extra);
}

static inline void buffer_append(struct buffer *buffer, const void *bytes, size_t size) {
    if (size && buffer_reserve(buffer, size)) {
        memcpy(buffer->data + buffer->size, bytes, size);
        buffer->size += size;
    }
}

static inline void buffer_append_text(struct buffer *buffer, const char *text) {
    buffer_append(buffer, text, strlen(text));
}

/* Shrinks to `size`, which must date from before any failure, and clears `failed`. */
static inline void buffer_truncate(struct buffer *buffer, size_t size) {
    buffer->size = size;
    buffer->failed = false;
}

/* Removes the first `size` bytes. */
void buffer_consume(struct buffer *buffer, size_t size);

#define scoped_buffer __attribute__((cleanup(buffer_deinit))) struct buffer
