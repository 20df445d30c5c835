#include "daemon/sched/worker.h"

#include "daemon/base/block_cache.h"

#include <stdlib.h>

enum { STACK_SIZE = 2 << 20 }; /* Lua's deepest recursion needs about a quarter of it */

_Thread_local struct worker *this_worker;

/* The tick signals under the lock, so none is sent once this has returned. One that is on its way already
 * lands at the end of any system call. */
static void set_interruptible(struct worker *worker, bool is_interruptible) {
    lock_scope(&worker->scheduler->lock);
    worker->is_interruptible = is_interruptible;
    if (worker->was_signalled)
        sigpending(&(sigset_t){0});
    worker->was_signalled = false;
}

void scheduler_expect_block(void) {
    struct worker *worker = this_worker;
    struct scheduler *scheduler = worker->scheduler;
    scheduler_run_inline_tasks(scheduler, &worker->inline_tasks);
    relaxed_store(&worker->slice_is_over, true);
    lock_scope(&scheduler->lock);
    struct task *next = atomic_exchange_explicit(&worker->next, NULL, memory_order_acquire);
    if (next)
        scheduler_enqueue(scheduler, next);
    worker_replace(worker);
    worker->is_blocked = worker->is_stuck;
    scheduler_dispatch(scheduler);
}

void worker_replace(struct worker *worker) {
    if (worker->is_stuck || worker->scheduler->stuck_count == STUCK_WORKER_LIMIT)
        return;
    worker->is_stuck = true;
    worker->scheduler->stuck_count++;
}

/* Runs the errands, and takes the last isolate that it woke. Acquire: see scheduler_submit. */
static struct task *follow_up(struct worker *worker) {
    if (relaxed_load(&worker->inline_tasks))
        scheduler_run_inline_tasks(worker->scheduler, &worker->inline_tasks);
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
        assert(holds_no_lock_from(LOCK_SETTINGS));
        task = follow_up(worker);
    } while (task && !worker->again && !relaxed_load(&worker->slice_is_over));
    return task;
}

void scheduler_run_next(void) {
    struct worker *worker = this_worker;
    struct task *task = follow_up(worker);
    if (task && (task = run_slice(worker, task)))
        scheduler_submit(worker->scheduler, task, task->lane);
}

/* With the lock held, which it lets go of while the task runs. */
static void work(struct worker *worker, struct task *task) {
    struct scheduler *scheduler = worker->scheduler;
    worker->is_busy = true;
    worker->slice_began = worker->over_since = 0;
    worker->ticks_blocked = 0;
    relaxed_store(&worker->slice_is_over, false);
    scheduler_start_ticking(scheduler);
    scheduler_dispatch(scheduler);
    lock_release(&scheduler->lock);
    task = run_slice(worker, task);
    if (!task && !worker->again && !relaxed_load(&scheduler->is_short_handed))
        block_cache_flush_thread(); /* it is about to sleep, on blocks that pin pages */
    lock_acquire(&scheduler->lock);
    if (task)
        scheduler_enqueue(scheduler, task);
    if (worker->again)
        scheduler_enqueue(scheduler, worker->again);
    worker->again = NULL;
    scheduler->stuck_count -= worker->is_stuck;
    worker->is_busy = worker->is_stuck = worker->is_blocked = false;
}

/* There is one too many once a worker that was stuck, and replaced, has come back, or the maximum falls. */
static bool has_too_many(const struct scheduler *scheduler) {
    return scheduler->worker_count > scheduler->max_workers + scheduler->stuck_count;
}

/* With the lock held. False if the worker should retire. */
static bool wait_for_work(struct worker *worker) {
    struct scheduler *scheduler = worker->scheduler;
    uint64_t since = clock_now();
    list_prepend(&scheduler->idle, &worker->idle_link);
    while (!list_is_empty(&worker->idle_link)) {
        bool is_in_time = condition_wait(&worker->wake, &scheduler->lock, since + scheduler->idle_limit);
        if (!list_is_empty(&worker->idle_link) && (!is_in_time || has_too_many(scheduler))) {
            list_remove(&worker->idle_link);
            return false;
        }
    }
    scheduler->waking--;
    return true;
}

/* With the lock held, which it releases. Each retiring thread joins the one before, and scheduler_stop the
 * last.
 */
static void retire(struct worker *worker) {
    struct scheduler *scheduler = worker->scheduler;
    pthread_t predecessor = scheduler->last_retired;
    bool has_predecessor = scheduler->has_retired;
    scheduler->last_retired = worker->thread;
    scheduler->has_retired = true;
    list_remove(&worker->link);
    if (--scheduler->worker_count == 0)
        condition_signal(&scheduler->all_retired);
    scheduler_dispatch(scheduler);
    lock_release(&scheduler->lock);
    this_worker = NULL;
    block_cache_flush_thread();
    free(worker);
    if (has_predecessor)
        pthread_join(predecessor, NULL);
}

static void *serve(void *argument) {
    struct worker *worker = this_worker = argument;
    struct scheduler *scheduler = worker->scheduler;
    pthread_setname_np(pthread_self(), "isoport-worker");
    lock_acquire(&scheduler->lock);
    scheduler->waking--;
    while (!has_too_many(scheduler)) {
        struct task *task = scheduler_dequeue(scheduler);
        if (task)
            work(worker, task);
        else if (scheduler->stopping || !wait_for_work(worker))
            break;
    }
    retire(worker);
    return NULL;
}

bool worker_start(struct scheduler *scheduler) {
    struct worker *worker = aligned_alloc(_Alignof(struct worker), sizeof *worker);
    if (!worker)
        return false;
    *worker = (struct worker){.scheduler = scheduler};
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
    list_append(&scheduler->workers, &worker->link);
    scheduler->worker_count++;
    return true;
}
