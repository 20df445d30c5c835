#include "daemon/sched/worker.h"

#include "daemon/base/block_cache.h"

#include <stdlib.h>

enum { STACK_SIZE = 2 << 20 }; /* Lua's deepest recursion needs about a quarter of it */

_Thread_local struct worker *this_worker;

/* The tick signals under the lock, so none is sent once this has returned. One that is on its way already
 * lands at the end of any system call. */
static void set_interruptible(struct worker *worker, bool is_interruptible) {
    lock_scope(&worker->pool->lock);
    worker->is_interruptible = is_interruptible;
    if (worker->was_signalled)
        sigpending(&(sigset_t){0});
    worker->was_signalled = false;
}

void pool_expect_block(void) {
    struct worker *worker = this_worker;
    struct pool *pool = worker->pool;
    pool_run_errands(pool, &worker->errands);
    relaxed_store(&worker->slice_is_over, true);
    lock_scope(&pool->lock);
    struct task *next = atomic_exchange_explicit(&worker->next, NULL, memory_order_acquire);
    if (next)
        pool_enqueue(pool, next);
    worker_replace(worker);
    worker->is_blocked = worker->is_stuck;
    pool_dispatch(pool);
}

void worker_replace(struct worker *worker) {
    if (worker->is_stuck || worker->pool->stuck_count == POOL_STUCK_LIMIT)
        return;
    worker->is_stuck = true;
    worker->pool->stuck_count++;
}

/* Runs the errands, and takes the last isolate that it woke. Acquire: see pool_submit. */
static struct task *follow_up(struct worker *worker) {
    if (relaxed_load(&worker->errands))
        pool_run_errands(worker->pool, &worker->errands);
    return relaxed_load(&worker->next) ? atomic_exchange_explicit(&worker->next, NULL, memory_order_acquire)
                                       : NULL;
}

/* Returns the task that it woke last, if the slice ended before its turn. */
static struct task *run_slice(struct worker *worker, struct task *task) {
    do {
        relaxed_store(&worker->task_id, task->id);
        relaxed_store(&worker->turns, relaxed_load(&worker->turns) + 1);
        relaxed_store(&worker->turn_is_long, false);
        if (task->is_interruptible != worker->is_interruptible)
            set_interruptible(worker, task->is_interruptible);
        task->run(task);
        task = follow_up(worker);
    } while (task && !worker->again && !relaxed_load(&worker->slice_is_over));
    return task;
}

void pool_run_woken(void) {
    struct worker *worker = this_worker;
    struct task *task = follow_up(worker);
    if (task && (task = run_slice(worker, task)))
        pool_submit(worker->pool, task, task->lane);
}

/* With the lock held, which it lets go of while the task runs. */
static void work(struct worker *worker, struct task *task) {
    struct pool *pool = worker->pool;
    worker->is_busy = true;
    worker->slice_began = worker->over_since = 0;
    worker->ticks_blocked = 0;
    relaxed_store(&worker->slice_is_over, false);
    pool_start_ticking(pool);
    pool_dispatch(pool);
    lock_release(&pool->lock);
    task = run_slice(worker, task);
    if (!task && !worker->again && !relaxed_load(&pool->is_short_handed))
        recycler_empty_thread(); /* it is about to sleep, on blocks that pin pages */
    lock_acquire(&pool->lock);
    if (task)
        pool_enqueue(pool, task);
    if (worker->again)
        pool_enqueue(pool, worker->again);
    worker->again = NULL;
    pool->stuck_count -= worker->is_stuck;
    worker->is_busy = worker->is_stuck = worker->is_blocked = false;
}

/* There is one too many once a worker that was stuck, and replaced, has come back, or the maximum falls. */
static bool has_too_many(const struct pool *pool) {
    return pool->worker_count > pool->max_workers + pool->stuck_count;
}

/* With the lock held. False if the worker should retire. */
static bool wait_for_work(struct worker *worker) {
    struct pool *pool = worker->pool;
    uint64_t since = clock_now();
    list_prepend(&pool->idle, &worker->idle_link);
    while (!list_is_empty(&worker->idle_link)) {
        bool is_in_time = condition_wait(&worker->wake, &pool->lock, since + pool->idle_limit);
        if (!list_is_empty(&worker->idle_link) && (!is_in_time || has_too_many(pool))) {
            list_remove(&worker->idle_link);
            return false;
        }
    }
    pool->waking--;
    return true;
}

/* With the lock held, which it releases. Each retiring thread joins the one before, and pool_stop the last.
 */
static void retire(struct worker *worker) {
    struct pool *pool = worker->pool;
    pthread_t predecessor = pool->last_retired;
    bool has_predecessor = pool->has_retired;
    pool->last_retired = worker->thread;
    pool->has_retired = true;
    list_remove(&worker->link);
    if (--pool->worker_count == 0)
        condition_signal(&pool->all_retired);
    pool_dispatch(pool);
    lock_release(&pool->lock);
    this_worker = NULL;
    recycler_empty_thread();
    free(worker);
    if (has_predecessor)
        pthread_join(predecessor, NULL);
}

static void *serve(void *argument) {
    struct worker *worker = this_worker = argument;
    struct pool *pool = worker->pool;
    pthread_setname_np(pthread_self(), "isoport-worker");
    lock_acquire(&pool->lock);
    pool->waking--;
    while (!has_too_many(pool)) {
        struct task *task = pool_dequeue(pool);
        if (task)
            work(worker, task);
        else if (pool->stopping || !wait_for_work(worker))
            break;
    }
    retire(worker);
    return NULL;
}

bool worker_start(struct pool *pool) {
    struct worker *worker = aligned_alloc(_Alignof(struct worker), sizeof *worker);
    if (!worker)
        return false;
    *worker = (struct worker){.pool = pool};
    list_init(&worker->idle_link);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    int error = pthread_create(&worker->thread, &attributes, serve, worker);
    pthread_attr_destroy(&attributes);
    if (error) {
        free(worker);
        return false;
    }
    list_append(&pool->workers, &worker->link);
    pool->worker_count++;
    return true;
}
