/* An intrusive hash table, not locked. The owner supplies well-mixed hashes, and compares the keys.
 * The high bits of a hash choose its bucket, so a loop in hash order can stop and resume across any resize.
 * Paged listings rely on that. A zeroed table is empty, and adding an entry cannot fail. A resize moves only
 * a few buckets at each change, so no change takes long, however large the table is. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct table_entry {
    struct table_entry *next; /* each chain is sorted by hash */
    uint64_t hash;
};

struct table {
    struct table_entry **buckets; /* NULL while the table is so small that it uses `only_bucket` */
    struct table_entry *only_bucket;
    struct table_entry **old; /* during a resize, the former buckets; otherwise NULL */
    size_t count;
    uint32_t moved;         /* how many of the former buckets have been emptied */
    uint8_t bits, old_bits; /* log2 of the number of buckets */
};

/* This is a bijection, so equal hashes mean equal ids. */
static inline uint64_t hash_id(uint64_t id) {
    return id * UINT64_C(0x9e3779b97f4a7c15);
}

/* The top `bits` bits of the hash. It shifts twice, since `bits` may be 0, and a shift by 64 is undefined. */
static inline size_t table_index(uint64_t hash, unsigned bits) {
    return (size_t)(hash >> 1 >> (63 - bits));
}

static inline bool table_is_in_old(const struct table *table, uint64_t hash) {
    return table->old && table_index(hash, table->old_bits) >= table->moved;
}

static inline struct table_entry **table_bucket(struct table *table, uint64_t hash) {
    if (table_is_in_old(table, hash))
        return &table->old[table_index(hash, table->old_bits)];
    return table->buckets ? &table->buckets[table_index(hash, table->bits)] : &table->only_bucket;
}

/* The first entry with this hash, or NULL. Any others follow it directly. */
static inline struct table_entry *table_find(struct table *table, uint64_t hash) {
    struct table_entry *entry = *table_bucket(table, hash);
    while (entry && entry->hash < hash)
        entry = entry->next;
    return entry && entry->hash == hash ? entry : NULL;
}

static inline struct table_entry *table_next_match(const struct table_entry *entry) {
    return entry->next && entry->next->hash == entry->hash ? entry->next : NULL;
}

void table_add(struct table *table, struct table_entry *entry, uint64_t hash);
void table_remove(struct table *table, struct table_entry *entry);

/* Empties the table, and calls `release` for each entry unless that is NULL. It must not use the table. */
void table_clear(struct table *table, void (*release)(struct table_entry *entry));

/* The entry with the lowest hash from `hash` up, or NULL. */
struct table_entry *table_seek(struct table *table, uint64_t hash);
struct table_entry *table_next(struct table *table, const struct table_entry *entry);

/* The struct that holds `entry` at `offset`, or NULL if `entry` is NULL. */
static inline void *table_item_at(struct table_entry *entry, size_t offset) {
    return entry ? (char *)entry - offset : NULL;
}

/* The first `type` with this hash, or NULL. `field` is its table_entry. */
#define table_get(table, hash, type, field) \
    ((type *)table_item_at(table_find(table, hash), offsetof(type, field)))

/* These declare `item` as a pointer to each `type` in turn: all of them in the order of their hashes, or
 * those with one hash. The body must not change the table. */
// NOLINTBEGIN(bugprone-macro-parentheses): they declare variables
#define table_for_each(item, table, type, field)                                        \
    for (type *item = table_item_at(table_seek(table, 0), offsetof(type, field)); item; \
         item = table_item_at(table_next(table, &item->field), offsetof(type, field)))
#define table_for_each_match(item, table, hash, type, field)     \
    for (type *item = table_get(table, hash, type, field); item; \
         item = table_item_at(table_next_match(&item->field), offsetof(type, field)))
// NOLINTEND(bugprone-macro-parentheses)
