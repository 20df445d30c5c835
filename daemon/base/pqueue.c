#include "daemon/base/pqueue.h"

#include <stddef.h>

static void attach(struct deadline **anchor, struct deadline *deadline) {
    *anchor = deadline;
    if (deadline)
        deadline->anchor = anchor;
}

/* Joins two trees, either of which may be NULL. The result's sibling and anchor are left to the caller. */
static struct deadline *meld(struct deadline *a, struct deadline *b) {
    if (!a || !b)
        return a ? a : b;
    bool a_is_first = a->time < b->time || (a->time == b->time && a->sequence < b->sequence);
    struct deadline *parent = a_is_first ? a : b, *child = a_is_first ? b : a;
    attach(&child->sibling, parent->child);
    attach(&parent->child, child);
    return parent;
}

/* Pairs them up from the front, then joins the pairs from the back: that keeps the cost logarithmic. */
static struct deadline *meld_siblings(struct deadline *first) {
    struct deadline *pairs = NULL, *root = NULL;
    while (first) {
        struct deadline *second = first->sibling, *rest = second ? second->sibling : NULL;
        struct deadline *pair = meld(first, second);
        pair->sibling = pairs;
        pairs = pair;
        first = rest;
    }
    for (struct deadline *next; pairs; pairs = next) {
        next = pairs->sibling;
        root = meld(root, pairs);
    }
    return root;
}

static void join_root(struct heap *heap, struct deadline *tree) {
    attach(&heap->first, meld(heap->first, tree));
    if (heap->first)
        heap->first->sibling = NULL;
}

void heap_add(struct heap *heap, struct deadline *deadline, uint64_t time) {
    *deadline = (struct deadline){.time = time, .sequence = heap->sequence++};
    join_root(heap, deadline);
}

void heap_remove(struct heap *heap, struct deadline *deadline) {
    if (!deadline->anchor)
        return;
    attach(deadline->anchor, deadline->sibling);
    deadline->anchor = NULL;
    join_root(heap, meld_siblings(deadline->child));
}
