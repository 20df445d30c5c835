#include "daemon/base/table.h"

#include <stdlib.h>

/* MOVED_AT_ONCE is a power of two, so a step of a resize ends where a bucket ends in both arrays. */
enum { ONLY_BUCKET_LIMIT = 4, MOVED_AT_ONCE = 64 };

static size_t bucket_count(const struct table *table) {
    return (size_t)1 << table->bits;
}

static void insert(struct table *table, struct table_entry *entry) {
    struct table_entry **link = table_bucket(table, entry->hash);
    while (*link && (*link)->hash < entry->hash)
        link = &(*link)->next;
    entry->next = *link;
    *link = entry;
}

static void continue_resize(struct table *table) {
    size_t old_count = (size_t)1 << table->old_bits;
    for (size_t step = 0; step < MOVED_AT_ONCE && table->moved < old_count; step++)
        for (struct table_entry *entry = table->old[table->moved++], *next; entry; entry = next) {
            next = entry->next;
            insert(table, entry);
        }
    if (table->moved < old_count)
        return;
    if (table->old_bits)
        free(table->old);
    table->old = NULL;
}

/* If memory runs out, the table keeps its size, and is only slower. */
static void begin_resize(struct table *table, uint8_t bits) {
    struct table_entry **buckets = bits ? calloc((size_t)1 << bits, sizeof(struct table_entry *)) : NULL;
    if (bits && !buckets)
        return;
    struct table_entry *only_bucket = bits ? table->only_bucket : NULL;
    *table = (struct table){buckets, only_bucket, table_bucket(table, 0), table->count, 0, bits, table->bits};
}

void table_add(struct table *table, struct table_entry *entry, uint64_t hash) {
    if (!table->old && table->count >= ONLY_BUCKET_LIMIT && table->count >= bucket_count(table))
        begin_resize(table, table->bits ? table->bits + 1 : 4);
    if (table->old)
        continue_resize(table);
    entry->hash = hash;
    insert(table, entry);
    table->count++;
}

void table_remove(struct table *table, struct table_entry *entry) {
    struct table_entry **link = table_bucket(table, entry->hash);
    while (*link != entry)
        link = &(*link)->next;
    *link = entry->next;
    table->count--;
    if (!table->old && table->bits && table->count < bucket_count(table) / 8)
        begin_resize(table, table->bits > 5 ? table->bits - 2 : 0);
    if (table->old)
        continue_resize(table);
}

void table_clear(struct table *table, void (*release)(struct table_entry *entry)) {
    while (table->old)
        continue_resize(table);
    struct table_entry **buckets = table_bucket(table, 0);
    for (size_t index = 0; release && index < bucket_count(table); index++)
        for (struct table_entry *entry = buckets[index], *next; entry; entry = next) {
            next = entry->next;
            release(entry);
        }
    free(table->buckets);
    *table = (struct table){0};
}

struct table_entry *table_seek(struct table *table, uint64_t hash) {
    do {
        for (struct table_entry *entry = *table_bucket(table, hash); entry; entry = entry->next)
            if (entry->hash >= hash)
                return entry;
        hash |= UINT64_MAX >> (table_is_in_old(table, hash) ? table->old_bits : table->bits);
    } while (++hash); /* the lowest hash of the next bucket */
    return NULL;
}

struct table_entry *table_next(struct table *table, const struct table_entry *entry) {
    if (entry->next || entry->hash == UINT64_MAX)
        return entry->next;
    return table_seek(table, entry->hash + 1);
}
