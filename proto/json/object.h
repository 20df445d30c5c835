/* The rules for JSON objects, shared by the parser and the printer: a key may not repeat, and an object whose
 * only key is a tag, such as `$bin`, encodes a value that JSON lacks. Private to this folder. */
#pragma once

#include "proto/json.h"
#include "proto/reader.h"

struct json_key {
    size_t offset; /* of the key's msgpack str */
    struct json_position position;
};

/* Returns the first key that repeats another, or NULL. Offsets are into `message`. May reorder `keys`. */
const struct json_key *json_find_repeated_key(struct json_key *keys, size_t count, struct reader message);

struct json_tag {
    const char *name;
    const char *expected; /* for the error: "<name> takes <expected>" */
    /* Appends the encoded value, given the tag's argument as msgpack. Returns false if that is malformed. */
    bool (*convert)(struct buffer *out, struct reader *value);
};

/* Returns NULL if `key` is not a tag. */
const struct json_tag *json_find_tag(const struct token *key);

void json_append_base64(struct buffer *out, const uint8_t *bytes, size_t size);
