#include "daemon/actor/method_counts.h"

#include "daemon/base/clock.h"
#include "daemon/base/random.h"
#include "daemon/base/siphash.h"
#include "proto/list.h"

#include <stdlib.h>

void method_counts_init(struct method_counts_table *table) {
    *table = (struct method_counts_table){
        .key = {random_bits(), random_bits()},
        .newest = &table->others,
        .others = {.name = identifier_of(""), .method = identifier_of("(others)")}};
    lock_init(&table->lock, LOCK_LEAF);
}

static void free_pair(struct table_entry *entry) {
    free(container_of(entry, struct method_counts, entry));
}

void method_counts_deinit(struct method_counts_table *table) {
    table_clear(&table->pairs, free_pair);
}

const struct method_counts *method_counts_newest(struct method_counts_table *table) {
    lock_scope(&table->lock);
    return table->newest;
}

/* Returns NULL if there is no room for it. */
static struct method_counts *add_pair(struct method_counts_table *table, uint64_t hash, const char *key,
                                      size_t name_size, size_t method_size) {
    size_t key_size = name_size + method_size + 2;
    struct method_counts *counts =
        table->pairs.count < METHOD_COUNTS_LIMIT ? malloc(sizeof *counts + key_size) : NULL;
    if (!counts)
        return NULL;
    const char *text = memcpy(counts + 1, key, key_size);
    *counts = (struct method_counts){
        .next = table->newest, .name = {text, name_size}, .method = {text + name_size + 1, method_size}};
    table_add(&table->pairs, &counts->entry, hash);
    return table->newest = counts;
}

struct method_counts *method_counts_find(struct method_counts_table *table, struct identifier name,
                                         struct identifier method, _Atomic(struct method_counts *) *last) {
    char key[UINT8_MAX + IDENTIFIER_LIMIT + 2] = "";
    memcpy(key, name.text, name.size);
    memcpy(key + name.size + 1, method.text, method.size);
    uint64_t hash = siphash(table->key, key, name.size + 1 + method.size);
    lock_scope(&table->lock);
    struct method_counts *counts = table_get(&table->pairs, hash, struct method_counts, entry);
    if (!counts && !(counts = add_pair(table, hash, key, name.size, method.size)))
        return &table->others;
    atomic_store_explicit(last, counts, memory_order_release);
    return counts;
}

void method_counts_record_call(struct method_counts *counts, uint64_t began, int error) {
    uint64_t duration = clock_coarse() - began;
    relaxed_add(&counts->calls[-error], 1);
    if (duration)
        relaxed_add(&counts->call_time, duration);
}
