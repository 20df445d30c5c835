/* Detects a connection that was inherited through a fork, usually without a system call.
 *
 * The kernel wipes a page marked MADV_WIPEONFORK at any kind of fork. Where it refuses that advice, as gVisor
 * and some seccomp filters do, pids are compared instead. pthread_atfork also counts forks, because qemu-user
 * accepts the advice and ignores it, and a child in a new PID namespace may have its parent's pid. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <unistd.h>

struct fork_guard {
    bool *is_original;   /* in a page marked MADV_WIPEONFORK */
    pid_t pid;           /* the creating process, or 0 if the kernel wipes that page */
    unsigned fork_count; /* fork_guard_fork_count in the creating process */
};

/* The calls of fork() between the program's start and this process. */
extern atomic_uint fork_guard_fork_count;

/* Returns false if out of memory. */
bool fork_guard_init(struct fork_guard *guard);
void fork_guard_deinit(struct fork_guard *guard);

static inline bool fork_guard_is_inherited(const struct fork_guard *guard) {
    return !*guard->is_original ||
           guard->fork_count != atomic_load_explicit(&fork_guard_fork_count, memory_order_relaxed) ||
           (guard->pid && guard->pid != getpid());
}
