#include "client/lib/transport/fork_guard.h"

#include <pthread.h>
#include <sys/mman.h>

atomic_uint fork_guard_fork_count;

static void count_fork(void) {
    atomic_fetch_add_explicit(&fork_guard_fork_count, 1, memory_order_relaxed);
}

static void start_counting_forks(void) {
    pthread_atfork(NULL, NULL, count_fork);
}

bool fork_guard_init(struct fork_guard *guard) {
    static pthread_once_t started = PTHREAD_ONCE_INIT;
    pthread_once(&started, start_counting_forks);
    bool *page = mmap(NULL, sizeof *page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        return false;
    *page = true;
    *guard = (struct fork_guard){
        .is_original = page,
        .pid = madvise(page, sizeof *page, MADV_WIPEONFORK) ? getpid() : 0,
        .fork_count = atomic_load_explicit(&fork_guard_fork_count, memory_order_relaxed),
    };
    return true;
}

void fork_guard_deinit(struct fork_guard *guard) {
    munmap(guard->is_original, sizeof *guard->is_original);
}
