/* Finds the patterns that match a name, without looking at the others. It agrees with glob_match.
 *
 * The patterns form a trie with one node for each byte or star. A search follows the name down from the root.
 * At a star it also tries the star's children from every later place in the name. It enters each star only
 * once, at the earliest place, since a later one would only leave less of the name for the rest.
 *
 * The index is not locked, and a search writes to it. A zeroed index is empty. */
#pragma once

#include "daemon/base/table.h"
#include "proto/list.h"

struct pattern_node {
    struct table_entry entry; /* in the index's `children`, unless the node is a star or the root */
    struct pattern_node *parent, *star;
    struct list *entries; /* a headless list of the patterns that end here */
    uint64_t last_search; /* of a star: the search that last entered it */
    uint32_t uses;        /* the patterns that end here or below */
    uint32_t child_count; /* without `star` */
};

struct pattern_index {
    struct pattern_node root;
    struct table children; /* by parent and byte */
    uint64_t searches;
};

/* The part of the caller's struct that stands for one pattern. */
struct pattern_entry {
    struct list link;
    struct pattern_node *node;
};

/* The pattern need not have a star, and may be in the index already. Returns false if out of memory. */
bool pattern_index_add(struct pattern_index *index, struct pattern_entry *entry, const char *pattern);
void pattern_index_remove(struct pattern_index *index, struct pattern_entry *entry);

static inline size_t pattern_index_count(const struct pattern_index *index) {
    return index->root.uses;
}

/* Calls `visit` once for each pattern that matches the name. `visit` must not use the index. Returns how many
 * stars it has entered, which is a measure of its work. */
size_t pattern_index_search(struct pattern_index *index, const char *name, size_t size,
                            void (*visit)(struct pattern_entry *entry, void *context), void *context);
