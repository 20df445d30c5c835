/* Looks up values in the msgpack that the daemon sends. Readers and tokens point into the message. */
#pragma once

#include "client/lib/isoport.h"
#include "proto/reader.h"

static inline struct reader message_reader(const iso_message *message) {
    size_t size;
    const void *data = iso_message_data(message, &size);
    return reader_of(data, size);
}

/* Steps `values` over one whole value, and sets `value` to span exactly that value. False at the end. */
static inline bool next_value(struct reader *values, struct reader *value) {
    value->at = values->at;
    bool is_whole = reader_skip(values);
    value->end = values->at;
    return is_whole;
}

/* Reads the next key and value of a map whose header has been read. False at the end. */
static inline bool next_pair(struct reader *pairs, struct token *key, struct reader *value) {
    return reader_expect(pairs, key, TOKEN_STR) && next_value(pairs, value);
}

/* Returns the value under `key`, or a reader whose `at` is NULL. `map` must span exactly one value. */
static inline struct reader map_find(struct reader map, const char *key) {
    struct token token;
    if (reader_expect(&map, &token, TOKEN_MAP))
        for (struct reader value; next_pair(&map, &token, &value);)
            if (token_equals(&token, key))
                return value;
    return (struct reader){0};
}

/* Returns the first token of the value under `key`, or a nil token. */
static inline struct token map_get(struct reader map, const char *key) {
    struct reader value = map_find(map, key);
    struct token token;
    return reader_next(&value, &token) ? token : (struct token){0};
}

/* Returns the elements of the array under `key`, or a reader whose `at` is NULL. */
static inline struct reader map_get_array(struct reader map, const char *key) {
    struct reader value = map_find(map, key);
    return reader_expect(&value, &(struct token){0}, TOKEN_ARRAY) ? value : (struct reader){0};
}
