/* What both directions of the JSON mapping know about objects: a key may not repeat, and an object whose
 * only key is a tag stands for a value that JSON lacks. Private to proto/json_*.c. */
#pragma once

#include "proto/json.h"
#include "proto/reader.h"

struct json_key {
    size_t offset; /* of its msgpack str */
    struct json_position position;
};

/* The first key that repeats an earlier one, or NULL. Offsets are into `message`. May reorder `keys`. */
const struct json_key *json_find_repeated_key(struct json_key *keys, size_t count, struct reader message);

struct json_tag {
    const char *name;
    const char *wants; /* for the error: "<name> takes <wants>" */
    /* Appends what the tag stands for, given its value as plain msgpack. False if that is malformed. */
    bool (*convert)(struct buffer *out, struct reader *value);
};

/* NULL if `key` is no tag. */
const struct json_tag *json_find_tag(const struct token *key);

void json_append_base64(struct buffer *out, const uint8_t *bytes, size_t size);
