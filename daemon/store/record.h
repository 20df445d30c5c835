/* A record is one key of a store with its value. A record map keeps records in the byte order of their keys.
 * The map is a treap, so adding a record cannot fail, and undoing a write cannot either. */
#pragma once

#include "daemon/actor/value.h"
#include "proto/list.h"

/* What each record counts beside its key and value, in the limit store_size and in its account. */
enum { RECORD_OVERHEAD = 64 };

struct store_key {
    const void *bytes;
    size_t size;
};

/* The key and the value never change, so the disk thread can read them while the map has the record. */
struct record {
    struct record *left, *right;
    struct list link;        /* in the unit that writes it */
    struct record *replaced; /* while that unit is open: what the key had before, retained, or NULL */
    uint32_t priority;
    atomic_uint references;
    uint32_t value_size; /* 0 if the record deletes its key; no map has such a record */
    uint16_t key_size;
    bool is_in_open_unit;
    uint8_t bytes[]; /* the key, and then the value as plain msgpack */
};

static inline struct store_key record_key(const struct record *record) {
    return (struct store_key){record->bytes, record->key_size};
}

static inline struct value record_value(const struct record *record) {
    return value_of(record->bytes + record->key_size, record->value_size);
}

static inline size_t record_cost(const struct record *record) {
    return (size_t)RECORD_OVERHEAD + record->key_size + record->value_size;
}

/* The record has one reference, and is charged to the account. Returns NULL if out of memory. */
struct record *record_new(struct account *account, struct store_key key, struct value value);

/* Accepts NULL. */
void record_release(struct record *record, struct account *account);

/* A map holds one reference to each of its records. */
struct record_map {
    struct record *root;
    uint64_t count, bytes; /* `bytes` adds up the keys and the values */
    uint64_t seed[2];      /* random, so that no choice of keys unbalances the tree */
};

struct record *record_map_find(struct record_map *map, struct store_key key);

/* The record with the lowest key that is above `key`, or is equal to it if `may_equal`. NULL if none is. */
struct record *record_map_seek(const struct record_map *map, struct store_key key, bool may_equal);

/* The map takes over the caller's reference. It must not have the key yet. */
void record_map_add(struct record_map *map, struct record *record);

/* Takes the key's record out, and returns it with the map's reference. Returns NULL if there is none. */
struct record *record_map_take(struct record_map *map, struct store_key key);

void record_map_clear(struct record_map *map, struct account *account);
