/* Finds the patterns that match a name, without looking at the others. It agrees with glob_match.
 *
 * The patterns form a trie with one node for each byte or star. A search follows the name down from the root.
 * At a star it also tries the star's children from every later place in the name. It enters each star only
 * once, at the earliest place, since a later one would only leave less of the name for the rest.
 *
 * So each star that a search enters costs a pass over the name. A name leads to few first stars of patterns,
 * but it can lead to any number of later ones. A later star with text after it is *nested*, and a user may
 * add only so many.
 *
 * The index is not locked, and a search writes to it. A zeroed index is empty. */
#pragma once

#include "daemon/base/table.h"
#include "proto/fault.h"
#include "proto/list.h"

enum { MOST_NESTED_STARS = 1000 };

struct pattern_node {
    struct table_entry entry; /* in the index's `children`, unless the node is a star or the root */
    struct pattern_node *parent, *star;
    struct list *entries;     /* a headless list of the patterns that end here */
    uint64_t last_search;     /* of a star: the search that last entered it */
    struct star_owner *owner; /* of a nested star: the user that it counts for, or NULL */
    uint32_t uses;            /* the patterns that end here or below */
    uint32_t child_count;     /* without `star` */
};

struct pattern_index {
    struct pattern_node root;
    struct table children;    /* by parent and byte */
    struct table star_owners; /* by uid */
    uint64_t searches;
};

/* The part of the caller's struct that stands for one pattern. */
struct pattern_entry {
    struct list link;
    struct pattern_node *node;
};

#define NO_STAR_LIMIT UINT32_MAX

/* The pattern need not have a star, and may be in the index already. Its nested stars count for `uid`, which
 * may be NO_STAR_LIMIT, unless they count for a user already. They do so for as long as any pattern shares
 * them. */
int pattern_index_add(struct pattern_index *index, struct pattern_entry *entry, const char *pattern,
                      uint32_t uid, struct fault *fault);
void pattern_index_remove(struct pattern_index *index, struct pattern_entry *entry);

static inline size_t pattern_index_count(const struct pattern_index *index) {
    return index->root.uses;
}

/* Calls `visit` once for each pattern that matches the name. `visit` must not use the index. Returns the
 * number of its steps. */
size_t pattern_index_search(struct pattern_index *index, const char *name, size_t size,
                            void (*visit)(struct pattern_entry *entry, void *context), void *context);
