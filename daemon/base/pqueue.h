/* An intrusive heap of deadlines, not locked: the earliest first, and among equals the first added.
 * It is a pairing heap, which allocates nothing, so arming a timer cannot fail. A zeroed heap is empty. */
#pragma once

#include "daemon/base/clock.h"

#include <stdbool.h>

struct deadline {
    uint64_t time, sequence;
    struct deadline *child, *sibling;
    struct deadline **anchor; /* the pointer that points here; NULL outside a heap */
};

struct heap {
    struct deadline *first;
    uint64_t sequence;
};

void heap_add(struct heap *heap, struct deadline *deadline, uint64_t time);

/* Does nothing if `deadline` is in no heap. */
void heap_remove(struct heap *heap, struct deadline *deadline);

static inline uint64_t heap_earliest(const struct heap *heap) {
    return heap->first ? heap->first->time : NEVER;
}
