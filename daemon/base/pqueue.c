#include "daemon/base/pqueue.h"

#include <stddef.h>

enum { INSERTS_PER_GROUP = 64 };

static void link_at(struct pqueue_node **pprev, struct pqueue_node *node) {
    *pprev = node;
    if (node)
        node->pprev = pprev;
}

/* Melds two trees, either of which may be NULL. The result's sibling and pprev are left to the caller. */
static struct pqueue_node *meld(struct pqueue_node *a, struct pqueue_node *b) {
    if (!a || !b)
        return a ? a : b;
    bool a_is_first = a->key < b->key || (a->key == b->key && a->sequence < b->sequence);
    struct pqueue_node *parent = a_is_first ? a : b, *child = a_is_first ? b : a;
    link_at(&child->sibling, parent->child);
    link_at(&parent->child, child);
    return parent;
}

/* Melds the siblings in pairs from the front, then the pairs from the back, for a logarithmic cost. */
static struct pqueue_node *meld_siblings(struct pqueue_node *first) {
    struct pqueue_node *pairs = NULL, *root = NULL;
    while (first) {
        struct pqueue_node *second = first->sibling, *rest = second ? second->sibling : NULL;
        struct pqueue_node *pair = meld(first, second);
        pair->sibling = pairs;
        pairs = pair;
        first = rest;
    }
    for (struct pqueue_node *next; pairs; pairs = next) {
        next = pairs->sibling;
        root = meld(root, pairs);
    }
    return root;
}

static void join_root(struct pqueue *queue, struct pqueue_node *tree) {
    link_at(&queue->first, meld(queue->first, tree));
    if (queue->first)
        queue->first->sibling = NULL;
}

/* Most new nodes become children of the root, and its removal melds them all. That would take tens of
 * milliseconds after 150,000 inserts, so the newest are melded a group at a time beforehand. */
static void group_newest_children(struct pqueue_node *root) {
    struct pqueue_node **cut = &root->child;
    for (unsigned count = 0; *cut && count < INSERTS_PER_GROUP; count++)
        cut = &(*cut)->sibling;
    struct pqueue_node *rest = *cut;
    *cut = NULL;
    link_at(&root->child, meld_siblings(root->child));
    if (root->child)
        link_at(&root->child->sibling, rest);
}

void pqueue_insert(struct pqueue *queue, struct pqueue_node *node, uint64_t key) {
    *node = (struct pqueue_node){.key = key, .sequence = queue->sequence++};
    join_root(queue, node);
    if (queue->sequence % INSERTS_PER_GROUP == 0)
        group_newest_children(queue->first);
}

void pqueue_remove(struct pqueue *queue, struct pqueue_node *node) {
    if (!node->pprev)
        return;
    link_at(node->pprev, node->sibling);
    node->pprev = NULL;
    join_root(queue, meld_siblings(node->child));
}
