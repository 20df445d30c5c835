/* Threads that do one job beside the workers. They start with every signal blocked. */
#pragma once

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>

/* Returns false if it cannot start the thread. */
static inline bool thread_start(pthread_t *thread, void *(*run)(void *argument), void *argument) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool has_started = pthread_create(thread, NULL, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return has_started;
}

/* Starts a thread that nobody joins. Returns false if it cannot. */
static inline bool thread_start_detached(void *(*run)(void *unused)) {
    pthread_t thread;
    bool has_started = thread_start(&thread, run, NULL);
    if (has_started)
        pthread_detach(thread);
    return has_started;
}
