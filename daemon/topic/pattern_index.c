#include "daemon/topic/pattern_index.h"

#include <inttypes.h>
#include <stdlib.h>

/* No address uses its top byte in a way that could make two of these equal, so no key is compared. */
static uint64_t hash_of_child(const struct pattern_node *parent, char byte) {
    return hash_id((uint64_t)(uintptr_t)parent << 8 | (uint8_t)byte);
}

static struct pattern_node *find_child(struct pattern_index *index, const struct pattern_node *parent,
                                       char byte) {
    return parent->child_count
               ? table_get(&index->children, hash_of_child(parent, byte), struct pattern_node, entry)
               : NULL;
}

/* Counting nested stars */

struct star_owner {
    struct table_entry entry;
    unsigned count;
};

static int count_star(struct pattern_index *index, struct pattern_node *star, uint32_t uid,
                      struct fault *fault) {
    if (star->owner || uid == NO_STAR_LIMIT)
        return 0;
    struct star_owner *owner = table_get(&index->star_owners, hash_id(uid), struct star_owner, entry);
    if (owner && owner->count == MOST_NESTED_STARS)
        return fault_set(fault, ISO_E_LIMIT,
                         "the patterns of uid %" PRIu32
                         " have %d different stars that come after another star and before "
                         "more text, and those slow every publish; use fewer patterns of that shape",
                         uid, MOST_NESTED_STARS);
    if (!owner) {
        if (!(owner = calloc(1, sizeof *owner)))
            return fault_no_memory(fault);
        table_add(&index->star_owners, &owner->entry, hash_id(uid));
    }
    owner->count++;
    star->owner = owner;
    return 0;
}

static void uncount_star(struct pattern_index *index, struct pattern_node *star) {
    if (!--star->owner->count) {
        table_remove(&index->star_owners, &star->owner->entry);
        free(star->owner);
    }
    star->owner = NULL;
}

/* Adding and removing */

static struct pattern_node *find_or_add_child(struct pattern_index *index, struct pattern_node *parent,
                                              char byte) {
    struct pattern_node *child = byte == '*' ? parent->star : find_child(index, parent, byte);
    if (child || !(child = calloc(1, sizeof *child)))
        return child;
    child->parent = parent;
    if (byte == '*') {
        parent->star = child;
    } else {
        table_add(&index->children, &child->entry, hash_of_child(parent, byte));
        parent->child_count++;
    }
    return child;
}

/* Takes one use from the node and from all above it, and frees those that have none left. */
static void release_path(struct pattern_index *index, struct pattern_node *node) {
    for (struct pattern_node *parent; (parent = node->parent); node = parent) {
        if (--node->uses)
            continue;
        if (parent->star == node) {
            parent->star = NULL;
        } else {
            table_remove(&index->children, &node->entry);
            if (!--parent->child_count && parent->owner)
                uncount_star(index, parent);
        }
        free(node);
    }
    node->uses--;
}

int pattern_index_add(struct pattern_index *index, struct pattern_entry *entry, const char *pattern,
                      uint32_t uid, struct fault *fault) {
    struct pattern_node *node = &index->root;
    unsigned stars = 0;
    int error = 0;
    node->uses++;
    for (const char *at = pattern; *at && !error; at++) {
        if (at[0] == '*' && at[1] == '*')
            continue;
        struct pattern_node *child = find_or_add_child(index, node, *at);
        if (!child) {
            error = fault_no_memory(fault);
            break;
        }
        if (stars > 1 && at[-1] == '*' && *at != '*')
            error = count_star(index, node, uid, fault);
        stars += *at == '*';
        node = child;
        node->uses++;
    }
    if (error) {
        release_path(index, node);
        return error;
    }
    entry->node = node;
    list_init(&entry->link);
    headless_list_append(&node->entries, &entry->link);
    return 0;
}

void pattern_index_remove(struct pattern_index *index, struct pattern_entry *entry) {
    headless_list_remove(&entry->node->entries, &entry->link);
    release_path(index, entry->node);
}

/* Searching */

struct search {
    struct pattern_index *index;
    const char *end; /* of the name */
    void (*visit)(struct pattern_entry *entry, void *context);
    void *context;
    size_t steps;
};

static void visit_entries(const struct search *search, const struct pattern_node *node) {
    for (struct list *link = node->entries; link; link = link->next == node->entries ? NULL : link->next)
        search->visit(container_of(link, struct pattern_entry, link), search->context);
}

/* `node` matches the name up to `at`. The recursion is as deep as a pattern has stars. */
static void follow(struct search *search, const struct pattern_node *node, const char *at) {
    for (struct pattern_index *index = search->index; node; node = find_child(index, node, *at++)) {
        struct pattern_node *star = node->star;
        search->steps++;
        if (star && star->last_search != index->searches) {
            star->last_search = index->searches;
            search->steps += (size_t)(search->end - at);
            visit_entries(search, star);
            for (const char *from = at; star->child_count && from < search->end; from++)
                follow(search, find_child(index, star, *from), from + 1);
        }
        if (at == search->end) {
            visit_entries(search, node);
            return;
        }
    }
}

size_t pattern_index_search(struct pattern_index *index, const char *name, size_t size,
                            void (*visit)(struct pattern_entry *entry, void *context), void *context) {
    index->searches++;
    struct search search = {index, name + size, visit, context, 0};
    follow(&search, &index->root, name);
    return search.steps;
}
