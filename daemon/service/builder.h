/* Builds a msgpack array or map whose length is not known in advance. A zeroed builder is empty. */
#pragma once

#include "proto/writer.h"

struct container_builder {
    struct buffer bytes;
    size_t count;
};

/* Counts one more element, and returns the buffer to write it to. */
static inline struct buffer *builder_next(struct container_builder *builder) {
    builder->count++;
    return &builder->bytes;
}

/* Writes a map's key, and returns the buffer to write its value to. */
static inline struct buffer *builder_key(struct container_builder *builder, const char *key) {
    write_text(builder_next(builder), key);
    return &builder->bytes;
}

static inline void builder_flush(struct container_builder *builder, struct buffer *out) {
    buffer_append(out, builder->bytes.data, builder->bytes.size);
    out->failed |= builder->bytes.failed;
    buffer_deinit(&builder->bytes);
}

/* These two append the array or map to `out`, and free the builder's memory. */
static inline void builder_write_array(struct buffer *out, struct container_builder *builder) {
    write_array(out, builder->count);
    builder_flush(builder, out);
}

static inline void builder_write_map(struct buffer *out, struct container_builder *builder) {
    write_map(out, builder->count);
    builder_flush(builder, out);
}
