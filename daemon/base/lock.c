#include "daemon/base/lock.h"

#include <errno.h>
#include <linux/futex.h>
#include <linux/time_types.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SPIN_ROUNDS = 4, FIRST_PAUSES = 16 };

static void cpu_relax(void) {
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#else
    atomic_signal_fence(memory_order_seq_cst); /* only keeps the loop from being removed */
#endif
}

/* The futex call that takes a time as two 64-bit numbers. On 32-bit systems it has a number of its own. */
#ifdef SYS_futex_time64
#define FUTEX_CALL SYS_futex_time64
#else
#define FUTEX_CALL SYS_futex
#endif

/* Sleeps if `*word` equals `expected`. Returns false at the deadline. */
static bool futex_wait(atomic_uint *word, unsigned expected, uint64_t deadline) {
    struct __kernel_timespec until = {(int64_t)(deadline / SECOND), (int64_t)(deadline % SECOND)};
    int saved = errno;
    bool timed_out = syscall(FUTEX_CALL, word, FUTEX_WAIT_BITSET_PRIVATE, expected,
                             deadline == NEVER ? NULL : &until, NULL, FUTEX_BITSET_MATCH_ANY) &&
                     errno == ETIMEDOUT;
    errno = saved;
    return !timed_out;
}

static void futex_wake(atomic_uint *word) {
    syscall(FUTEX_CALL, word, FUTEX_WAKE_PRIVATE, 1);
}

/* Locks are held for nanoseconds, so a short spin beats a sleep. The pauses between tries leave the lock
 * in the holder's processor cache, so that the holder can cheaply take it several times in a row. */
void lock_wait(struct lock *lock) {
    for (unsigned round = 0; round < SPIN_ROUNDS; round++) {
        for (unsigned pause = 0; pause < (unsigned)FIRST_PAUSES << round; pause++)
            cpu_relax();
        if (relaxed_load(&lock->state) == LOCK_FREE && lock_take_if_free(lock))
            return;
    }
    while (atomic_exchange_explicit(&lock->state, LOCK_CONTENDED, memory_order_acquire) != LOCK_FREE)
        futex_wait(&lock->state, LOCK_CONTENDED, NEVER);
}

void lock_wake(struct lock *lock) {
    futex_wake(&lock->state);
}

bool condition_wait(struct condition *condition, struct lock *lock, uint64_t deadline) {
    unsigned seen = relaxed_load(&condition->signal_count);
    lock_release(lock);
    bool in_time = futex_wait(&condition->signal_count, seen, deadline);
    lock_acquire(lock);
    return in_time;
}

void condition_signal(struct condition *condition) {
    relaxed_add(&condition->signal_count, 1);
    futex_wake(&condition->signal_count);
}
