/* A skip list that keeps items in the order of their names' bytes. It is not locked. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { SKIP_LIST_LEVELS = 16 };

/* It must be the last field of its item, which is allocated with room for `height` pointers after it. */
struct skip_node {
    const char *name; /* the item's own memory; it may move, but must not change */
    uint8_t name_size, height;
};

struct skip_list {
    struct skip_node *first[SKIP_LIST_LEVELS];
    uint64_t random_state;
};

void skip_list_init(struct skip_list *list);

/* Chooses the `height` for a new node. */
uint8_t skip_list_choose_height(struct skip_list *list);

/* No other node may have the same name. */
void skip_list_add(struct skip_list *list, struct skip_node *node);
void skip_list_remove(struct skip_list *list, struct skip_node *node);

/* The first node whose name does not come before this one, or NULL. */
struct skip_node *skip_list_seek(struct skip_list *list, const char *name, size_t size);

static inline struct skip_node **skip_node_links(struct skip_node *node) {
    return (struct skip_node **)(node + 1);
}

static inline struct skip_node *skip_node_next(struct skip_node *node) {
    return skip_node_links(node)[0];
}

/* Negative, 0 or positive, as the node's name comes before the other name, equals it or comes after it. */
int skip_node_compare(const struct skip_node *node, const char *name, size_t size);
