#include "daemon/base/pqueue.h"

#include <stddef.h>

static void attach(struct pqueue_node **pprev, struct pqueue_node *deadline) {
    *pprev = deadline;
    if (deadline)
        deadline->pprev = pprev;
}

/* Joins two trees, either of which may be NULL. The result's sibling and pprev are left to the caller. */
static struct pqueue_node *meld(struct pqueue_node *a, struct pqueue_node *b) {
    if (!a || !b)
        return a ? a : b;
    bool a_is_first = a->key < b->key || (a->key == b->key && a->sequence < b->sequence);
    struct pqueue_node *parent = a_is_first ? a : b, *child = a_is_first ? b : a;
    attach(&child->sibling, parent->child);
    attach(&parent->child, child);
    return parent;
}

/* Pairs them up from the front, then joins the pairs from the back: that keeps the cost logarithmic. */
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

static void join_root(struct pqueue *heap, struct pqueue_node *tree) {
    attach(&heap->first, meld(heap->first, tree));
    if (heap->first)
        heap->first->sibling = NULL;
}

void pqueue_insert(struct pqueue *heap, struct pqueue_node *deadline, uint64_t key) {
    *deadline = (struct pqueue_node){.key = key, .sequence = heap->sequence++};
    join_root(heap, deadline);
}

void pqueue_remove(struct pqueue *heap, struct pqueue_node *deadline) {
    if (!deadline->pprev)
        return;
    attach(deadline->pprev, deadline->sibling);
    deadline->pprev = NULL;
    join_root(heap, meld_siblings(deadline->child));
}
