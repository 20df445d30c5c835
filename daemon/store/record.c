#include "daemon/store/record.h"

#include "daemon/base/held_blocks.h"
#include "daemon/base/siphash.h"

#include <stdlib.h>
#include <sys/param.h>

struct record *record_new(struct account *account, struct store_key key, struct value value) {
    struct record *record = malloc(sizeof *record + key.size + value.size);
    if (!record)
        return NULL;
    *record = (struct record){.references = 1, .value_size = value.size, .key_size = (uint16_t)key.size};
    list_init(&record->link);
    memcpy(record->bytes, key.bytes, key.size);
    if (value.size)
        memcpy(record->bytes + key.size, value.data, value.size);
    account_charge(account, record_cost(record));
    return record;
}

void record_release(struct record *record, struct account *account) {
    if (!record || !reference_drop(&record->references))
        return;
    account_refund(account, record_cost(record));
    free_or_hold(record, sizeof *record + record->key_size + record->value_size);
}

static int compare(struct store_key key, const struct record *record) {
    int order = memcmp(key.bytes, record->bytes, MIN(key.size, record->key_size));
    return order ? order : (key.size > record->key_size) - (key.size < record->key_size);
}

/* The pointer that leads to the key's record. It is NULL if the map lacks the key. */
static struct record **find_pointer(struct record_map *map, struct store_key key) {
    struct record **pointer = &map->root;
    for (int order; *pointer && (order = compare(key, *pointer));)
        pointer = order < 0 ? &(*pointer)->left : &(*pointer)->right;
    return pointer;
}

struct record *record_map_find(struct record_map *map, struct store_key key) {
    return *find_pointer(map, key);
}

struct record *record_map_seek(const struct record_map *map, struct store_key key, bool may_equal) {
    struct record *found = NULL;
    for (struct record *record = map->root; record;) {
        int order = compare(key, record);
        bool qualifies = order < 0 || (order == 0 && may_equal);
        found = qualifies ? record : found;
        record = qualifies ? record->left : record->right;
    }
    return found;
}

/* The record goes where its priority belongs, and the subtree that was there is split into its children. */
void record_map_add(struct record_map *map, struct record *record) {
    struct store_key key = record_key(record);
    record->priority = (uint32_t)siphash(map->seed, key.bytes, key.size);
    struct record **pointer = &map->root;
    while (*pointer && (*pointer)->priority > record->priority)
        pointer = compare(key, *pointer) < 0 ? &(*pointer)->left : &(*pointer)->right;
    struct record *rest = *pointer, **lower = &record->left, **higher = &record->right;
    while (rest) {
        if (compare(key, rest) < 0) {
            *higher = rest;
            higher = &rest->left;
            rest = rest->left;
        } else {
            *lower = rest;
            lower = &rest->right;
            rest = rest->right;
        }
    }
    *lower = *higher = NULL;
    *pointer = record;
    map->count++;
    map->bytes += record_cost(record) - RECORD_OVERHEAD;
}

/* The record's two subtrees are merged in its place. */
struct record *record_map_take(struct record_map *map, struct store_key key) {
    struct record **pointer = find_pointer(map, key), *record = *pointer;
    if (!record)
        return NULL;
    struct record *lower = record->left, *higher = record->right;
    while (lower && higher) {
        if (lower->priority > higher->priority) {
            *pointer = lower;
            pointer = &lower->right;
            lower = lower->right;
        } else {
            *pointer = higher;
            pointer = &higher->left;
            higher = higher->left;
        }
    }
    *pointer = lower ? lower : higher;
    map->count--;
    map->bytes -= record_cost(record) - RECORD_OVERHEAD;
    return record;
}

/* It rotates each left child up until the root has none, and so needs no stack. */
void record_map_clear(struct record_map *map, struct account *account) {
    for (struct record *root; (root = map->root);) {
        if (root->left) {
            map->root = root->left;
            root->left = map->root->right;
            map->root->right = root;
        } else {
            map->root = root->right;
            record_release(root, account);
        }
    }
    map->count = map->bytes = 0;
}
