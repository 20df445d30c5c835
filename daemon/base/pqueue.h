/* An intrusive heap of deadlines, not locked: the earliest first, and among equals the first added.
 * It is a pairing heap, which allocates nothing, so arming a timer cannot fail. A zeroed heap is empty. */
#pragma once

#include "daemon/base/clock.h"

#include <stdbool.h>

struct pqueue_node {
    uint64_t key, sequence;
    struct pqueue_node *child, *sibling;
    struct pqueue_node **pprev; /* the pointer that points here; NULL outside a heap */
};

struct pqueue {
    struct pqueue_node *first;
    uint64_t sequence;
};

void pqueue_insert(struct pqueue *heap, struct pqueue_node *deadline, uint64_t key);

/* Does nothing if `deadline` is in no heap. */
void pqueue_remove(struct pqueue *heap, struct pqueue_node *deadline);

static inline uint64_t pqueue_min_key(const struct pqueue *heap) {
    return heap->first ? heap->first->key : NEVER;
}
