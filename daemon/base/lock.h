/* Locks, and the one order in which they are taken:
 *
 *   settings > broker.registry > names.lock, a port map shard > a hub > another actor > pool > timers
 *   a hub > the socket driver > one socket > an actor, or the driver's table
 *   the file queues > pool
 *   settings > the listener > timers
 *   settings > the bridge > broker.registry; the link's io > its outbox
 *
 * The lookout's lock comes before an actor's. Those of the recycler, the account, the script path, the
 * resolver and the access rules come last of all. No thread holds two hubs' locks, or two other actors'.
 * Releasing a reference is safe under any lock; freeing a message that a hub has passed on takes that hub's,
 * and one that holds a socket the driver's. */
#pragma once

#include "daemon/base/clock.h"

#include <stdatomic.h>
#include <stdbool.h>

/* A bare futex, whose common path is inline: a message takes three locks on its way, and every isolate holds
 * one. Zeroed, it is free. */
struct lock {
    atomic_uint state;
};

enum { LOCK_FREE, LOCK_HELD, LOCK_CONTENDED };

void lock_wait(struct lock *lock);
void lock_wake(struct lock *lock);

static inline void lock_init(struct lock *lock) {
    atomic_init(&lock->state, LOCK_FREE);
}

/* Acquire and release: each holder sees what the last one wrote. */
static inline bool lock_try(struct lock *lock) {
    return atomic_compare_exchange_strong_explicit(&lock->state, &(unsigned){LOCK_FREE}, LOCK_HELD,
                                                   memory_order_acquire, memory_order_relaxed);
}

static inline struct lock *lock_acquire(struct lock *lock) {
    if (!lock_try(lock))
        lock_wait(lock);
    return lock;
}

static inline void lock_release(struct lock *lock) {
    if (atomic_exchange_explicit(&lock->state, LOCK_FREE, memory_order_release) == LOCK_CONTENDED)
        lock_wake(lock);
}

static inline void lock_release_scoped(struct lock **lock) {
    lock_release(*lock);
}

/* Holds a lock until the end of the enclosing block. */
#define lock_scope(held) \
    __attribute__((cleanup(lock_release_scoped), unused)) struct lock *scope_lock = lock_acquire(held)

/* For one thread to wait on, under a lock. Zeroed, it is ready. */
struct condition {
    atomic_uint count;
};

/* Lets go of the lock meanwhile, and may return early. False at the deadline. */
bool condition_wait(struct condition *condition, struct lock *lock, uint64_t deadline);
void condition_signal(struct condition *condition);

/* Counters and limits have 64 bits on every target, and one that crossed a cache line could be read half
 * written. */
_Static_assert(sizeof(struct {
                   char before;
                   _Atomic uint64_t counter;
               }) == 16,
               "the compiler must align 64-bit atomics in a struct; on i386, use gcc 11.1 or later");

/* For counters and hints: values that publish no other memory, so need no ordering. */
#define relaxed_load(variable) atomic_load_explicit(variable, memory_order_relaxed)
#define relaxed_store(variable, value) atomic_store_explicit(variable, value, memory_order_relaxed)
#define relaxed_add(variable, value) atomic_fetch_add_explicit(variable, value, memory_order_relaxed)

/* For a counter that one thread at a time writes. */
static inline void single_writer_increment(_Atomic uint64_t *counter) {
    relaxed_store(counter, relaxed_load(counter) + 1);
}

/* True if that was the last reference. acq_rel: whoever frees must see every other holder's writes. */
static inline bool reference_drop(atomic_uint *references) {
    return atomic_fetch_sub_explicit(references, 1, memory_order_acq_rel) == 1;
}
