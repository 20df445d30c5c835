/* Picks values out of the maps that the daemon sends. */
#pragma once

#include "client/lib/isoport.h"
#include "proto/reader.h"

static inline struct reader message_reader(const iso_message *message) {
    size_t size;
    const void *data = iso_message_data(message, &size);
    return reader_of(data, size);
}

/* Narrows `value` to what `map` has under `key`. False if it is no map, or lacks the key. */
static inline bool map_find(struct reader map, const char *key, struct reader *value) {
    struct token pairs, name;
    if (!reader_expect(&map, &pairs, TOKEN_MAP))
        return false;
    for (uint32_t index = 0; index < pairs.size && reader_next(&map, &name); index++) {
        const uint8_t *start = map.at;
        if (!reader_skip(&map))
            return false;
        *value = (struct reader){start, map.at};
        if (token_equals(&name, key))
            return true;
    }
    return false;
}

static inline bool message_find(const iso_message *message, const char *key, struct reader *value) {
    return map_find(message_reader(message), key, value);
}

/* The first token under `key`; otherwise a nil. */
static inline struct token map_get(struct reader map, const char *key) {
    struct reader value;
    struct token token;
    return map_find(map, key, &value) && reader_next(&value, &token) ? token : (struct token){0};
}

/* The str or bin under `key`; otherwise a nil of size 0. */
static inline struct token message_get_text(const iso_message *message, const char *key) {
    struct token text = map_get(message_reader(message), key);
    return text.type == TOKEN_STR || text.type == TOKEN_BIN ? text : (struct token){0};
}
