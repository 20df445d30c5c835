/* Builds the replies of both C services with msgpack-c. */
#ifndef PACK_H
#define PACK_H

#include <msgpack.h>

#include <stdbool.h>
#include <string.h>

#define PACKED_TRUE "\xc3"
#define PACKED_FALSE "\xc2"

/* A zeroed one is empty. Pack all of a value, and then check `failed` once. */
struct packed {
    msgpack_sbuffer bytes;
    bool failed; /* memory ran out */
};

#define PACKER(out) (&(msgpack_packer){&(out)->bytes, msgpack_sbuffer_write})

static inline void packed_free(struct packed *packed) {
    msgpack_sbuffer_destroy(&packed->bytes);
}

static inline void pack_integer(struct packed *out, int64_t number) {
    out->failed |= msgpack_pack_int64(PACKER(out), number) != 0;
}

static inline void pack_text(struct packed *out, const char *text) {
    out->failed |= msgpack_pack_str_with_body(PACKER(out), text, strlen(text)) != 0;
}

/* Each key and its value follow. */
static inline void pack_map(struct packed *out, size_t key_count) {
    out->failed |= msgpack_pack_map(PACKER(out), key_count) != 0;
}

/* Appends a value that is msgpack already. */
static inline void pack_raw(struct packed *out, const void *value, size_t size) {
    out->failed |= msgpack_sbuffer_write(&out->bytes, value, size) != 0;
}

static inline void pack_statistics(struct packed *out, int64_t streams, int64_t parts) {
    pack_map(out, 2);
    pack_text(out, "streams");
    pack_integer(out, streams);
    pack_text(out, "parts");
    pack_integer(out, parts);
}

static inline void pack_caller(struct packed *out, int64_t uid, int64_t gid, const int64_t *groups,
                               size_t group_count) {
    pack_map(out, 3);
    pack_text(out, "uid");
    pack_integer(out, uid);
    pack_text(out, "gid");
    pack_integer(out, gid);
    pack_text(out, "groups");
    out->failed |= msgpack_pack_array(PACKER(out), group_count) != 0;
    for (size_t index = 0; index < group_count; index++)
        pack_integer(out, groups[index]);
}

#endif
