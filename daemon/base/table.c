#include "daemon/base/table.h"

#include <stdlib.h>

enum { ONLY_BUCKET_LIMIT = 4 };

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

/* If memory runs out, the table keeps its size, and is only slower. */
static void resize(struct table *table, unsigned bits) {
    struct table resized = {.count = table->count, .bits = bits};
    if (bits && !(resized.buckets = calloc(bucket_count(&resized), sizeof(struct table_entry *))))
        return;
    struct table_entry **buckets = table_bucket(table, 0);
    for (size_t index = 0; index < bucket_count(table); index++)
        for (struct table_entry *entry = buckets[index], *next; entry; entry = next) {
            next = entry->next;
            insert(&resized, entry);
        }
    free(table->buckets);
    *table = resized;
}

void table_add(struct table *table, struct table_entry *entry, uint64_t hash) {
    if (table->count >= ONLY_BUCKET_LIMIT && table->count >= bucket_count(table))
        resize(table, table->bits ? table->bits + 1 : 4);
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
    if (table->bits && table->count < bucket_count(table) / 8)
        resize(table, table->bits > 5 ? table->bits - 2 : 0);
}

void table_clear(struct table *table, void (*release)(struct table_entry *entry)) {
    struct table_entry **buckets = table_bucket(table, 0);
    for (size_t index = 0; index < bucket_count(table); index++)
        for (struct table_entry *entry = buckets[index], *next; entry; entry = next) {
            next = entry->next;
            release(entry);
        }
    free(table->buckets);
    *table = (struct table){0};
}

struct table_entry *table_seek(struct table *table, uint64_t hash) {
    struct table_entry **end = table_bucket(table, UINT64_MAX) + 1;
    for (struct table_entry **bucket = table_bucket(table, hash); bucket < end; bucket++)
        for (struct table_entry *entry = *bucket; entry; entry = entry->next)
            if (entry->hash >= hash)
                return entry;
    return NULL;
}

struct table_entry *table_next(struct table *table, const struct table_entry *entry) {
    if (entry->next || entry->hash == UINT64_MAX)
        return entry->next;
    return table_seek(table, entry->hash + 1);
}
