/* A msgpack array or map whose length is only known once it is written. */
#pragma once

#include "proto/writer.h"

struct tally {
    struct buffer bytes;
    size_t count;
};

/* Where to write the next element. */
static inline struct buffer *tally_next(struct tally *tally) {
    tally->count++;
    return &tally->bytes;
}

/* Where to write this key's value. */
static inline struct buffer *tally_key(struct tally *tally, const char *key) {
    write_text(tally_next(tally), key);
    return &tally->bytes;
}

static inline void tally_end(struct tally *tally, struct buffer *out) {
    buffer_append(out, tally->bytes.data, tally->bytes.size);
    out->failed |= tally->bytes.failed;
    buffer_deinit(&tally->bytes);
}

/* Each frees the tally. */
static inline void write_tallied_array(struct buffer *out, struct tally *tally) {
    write_array(out, tally->count);
    tally_end(tally, out);
}

static inline void write_tallied_map(struct buffer *out, struct tally *tally) {
    write_map(out, tally->count);
    tally_end(tally, out);
}
