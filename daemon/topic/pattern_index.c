#include "daemon/topic/pattern_index.h"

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
            parent->child_count--;
        }
        free(node);
    }
    node->uses--;
}

bool pattern_index_add(struct pattern_index *index, struct pattern_entry *entry, const char *pattern) {
    struct pattern_node *node = &index->root;
    node->uses++;
    for (const char *at = pattern; *at; at++) {
        if (at[0] == '*' && at[1] == '*')
            continue;
        struct pattern_node *child = find_or_add_child(index, node, *at);
        if (!child) {
            release_path(index, node);
            return false;
        }
        node = child;
        node->uses++;
    }
    entry->node = node;
    list_init(&entry->link);
    headless_list_append(&node->entries, &entry->link);
    return true;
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
    size_t stars;
};

static void visit_entries(const struct search *search, const struct pattern_node *node) {
    for (struct list *link = node->entries; link; link = link->next == node->entries ? NULL : link->next)
        search->visit(container_of(link, struct pattern_entry, link), search->context);
}

/* `node` matches the name up to `at`. The recursion is as deep as a pattern has stars. */
static void follow(struct search *search, const struct pattern_node *node, const char *at) {
    for (struct pattern_index *index = search->index; node; node = find_child(index, node, *at++)) {
        struct pattern_node *star = node->star;
        if (star && star->last_search != index->searches) {
            star->last_search = index->searches;
            search->stars++;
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
    return search.stars;
}
