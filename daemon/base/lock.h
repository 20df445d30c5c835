/* A mutex and a condition variable, on bare futexes. docs/architecture.md compares them with pthread's. */
#pragma once

#include "daemon/base/atomic.h"
#include "daemon/base/clock.h"
#include "daemon/base/lock_order.h"

/* These tell ThreadSanitizer that a struct lock is a mutex, so that it checks the order of locks too. */
#if defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define HAS_THREAD_SANITIZER 1
#endif
#endif
#if defined(__SANITIZE_THREAD__) || defined(HAS_THREAD_SANITIZER)
#include <sanitizer/tsan_interface.h>
#define TSAN_MUTEX(event, ...) ((void)__tsan_mutex_##event(__VA_ARGS__))
#else
#define TSAN_MUTEX(event, ...) ((void)0)
#endif

enum { LOCK_FREE, LOCK_HELD, LOCK_CONTENDED /* it is held, and a thread may be asleep on it */ };

struct lock {
    atomic_uint state;
#ifndef NDEBUG
    enum lock_rank rank;
#endif
};

#ifdef NDEBUG
#define LOCK_INITIALIZER(its_rank) \
    { LOCK_FREE }
#else
#define LOCK_INITIALIZER(its_rank) \
    { LOCK_FREE, its_rank }
#endif
#define lock_init(mutex, rank) (*(mutex) = (struct lock)LOCK_INITIALIZER(rank))

/* The slow paths. */
void lock_wait(struct lock *lock);
void lock_wake(struct lock *lock);

/* Acquire and release: each holder sees what the last holder wrote. */
static inline bool lock_take_if_free(struct lock *lock) {
    return atomic_compare_exchange_strong_explicit(&lock->state, &(unsigned){LOCK_FREE}, LOCK_HELD,
                                                   memory_order_acquire, memory_order_relaxed);
}

/* This never waits, so it may take a lock out of order. */
static inline bool lock_try(struct lock *lock) {
    TSAN_MUTEX(pre_lock, lock, __tsan_mutex_try_lock);
    bool is_taken = lock_take_if_free(lock);
    TSAN_MUTEX(post_lock, lock, __tsan_mutex_try_lock | (is_taken ? 0 : __tsan_mutex_try_lock_failed), 0);
    if (is_taken)
        lock_order_add(lock, lock->rank);
    return is_taken;
}

static inline struct lock *lock_acquire(struct lock *lock) {
    lock_order_check(lock->rank);
    TSAN_MUTEX(pre_lock, lock, 0);
    if (!lock_take_if_free(lock))
        lock_wait(lock);
    TSAN_MUTEX(post_lock, lock, 0, 0);
    lock_order_add(lock, lock->rank);
    return lock;
}

static inline void lock_release(struct lock *lock) {
    lock_order_remove(lock);
    TSAN_MUTEX(pre_unlock, lock, 0);
    if (atomic_exchange_explicit(&lock->state, LOCK_FREE, memory_order_release) == LOCK_CONTENDED)
        lock_wake(lock);
    TSAN_MUTEX(post_unlock, lock, 0);
}

static inline void lock_release_scoped(struct lock **lock) {
    lock_release(*lock);
}

/* Holds a lock until the end of the enclosing block. */
#define lock_scope(held) \
    __attribute__((cleanup(lock_release_scoped), unused)) struct lock *scope_lock = lock_acquire(held)

/* A condition variable for one waiting thread. A zeroed condition is ready for use. */
struct condition {
    atomic_uint signal_count;
};

/* Releases the lock while it waits, and may return early. Returns false at the deadline. */
bool condition_wait(struct condition *condition, struct lock *lock, uint64_t deadline);
void condition_signal(struct condition *condition);
