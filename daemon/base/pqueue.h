/* An intrusive priority queue, not locked. The lowest key is first, and equal keys keep the order in which
 * they were inserted. It is a pairing heap, which never allocates. A zeroed queue is empty. */
#pragma once

#include "daemon/base/clock.h"

#include <stdbool.h>

struct pqueue_node {
    uint64_t key, sequence;
    struct pqueue_node *child, *sibling;
    struct pqueue_node **pprev; /* the pointer that points here; NULL while the node is in no queue */
};

struct pqueue {
    struct pqueue_node *first;
    uint64_t sequence;
};

void pqueue_insert(struct pqueue *queue, struct pqueue_node *node, uint64_t key);

/* Does nothing if `node` is in no queue. */
void pqueue_remove(struct pqueue *queue, struct pqueue_node *node);

static inline uint64_t pqueue_min_key(const struct pqueue *queue) {
    return queue->first ? queue->first->key : NEVER;
}
