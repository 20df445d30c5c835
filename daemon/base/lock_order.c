#include "daemon/base/lock_order.h"

#ifndef NDEBUG
#include <stdio.h>
#include <stdlib.h>

static _Thread_local const void *held[LOCK_LOG + 1]; /* by rank */

bool holds_no_lock_from(enum lock_rank rank) {
    while (rank <= LOCK_LOG && !held[rank])
        rank++;
    return rank > LOCK_LOG;
}

void lock_order_check(enum lock_rank rank) {
    for (enum lock_rank other = rank; other <= LOCK_LOG; other++) {
        if (held[other]) {
            fprintf(stderr, "wrong lock order: waiting for rank %u while holding rank %u\n", rank, other);
            abort();
        }
    }
}

void lock_order_add(const void *lock, enum lock_rank rank) {
    assert(rank && "the lock was never initialised");
    assert(!held[rank]);
    held[rank] = lock;
}

/* The rank under which this thread holds the lock, or 0. */
static enum lock_rank find(const void *lock) {
    enum lock_rank rank = LOCK_LOG;
    while (rank && held[rank] != lock)
        rank--;
    return rank;
}

void lock_order_remove(const void *lock) {
    assert(lock_is_held(lock));
    held[find(lock)] = NULL;
}

bool lock_is_held(const void *lock) {
    return find(lock);
}
#endif
