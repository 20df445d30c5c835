#include "daemon/sched/worker.h"

#include "daemon/base/block_cache.h"

enum { STACK_SIZE = 2 << 20 }; /* Lua's deepest recursion needs about a quarter of it */

/* The default of one page would let a module's large frame reach past the guard, into other memory. */
enum { STACK_GUARD_SIZE = 256 << 10 };

_Thread_local struct worker *this_worker;

/* The monitor sends PREEMPT_SIGNAL under the lock, so it sends none once `is_interruptible` is false. A
 * signal that is already pending arrives at the end of the next system call, so this makes a
 * harmless call. */
static void set_interruptible(struct worker *worker, bool is_interruptible) {
    lock_scope(&worker->scheduler->lock);
    worker->is_interruptible = is_interruptible;
    if (worker->was_signalled)
        sigpending(&(sigset_t){0});
    worker->was_signalled = false;
}

/* The acquire pairs with the exchange in scheduler_submit. */
static struct task *take_run_next(struct worker *worker) {
    return atomic_exchange_explicit(&worker->run_next, NULL, memory_order_acquire);
}

void worker_queue_run_next(struct worker *worker) {
    struct task *task = take_run_next(worker);
    if (task)
        scheduler_enqueue(worker->scheduler, task);
}

void worker_leave_bulk_place(struct worker *worker) {
    worker->scheduler->bulk_places -= worker->holds_bulk_place;
    worker->holds_bulk_place = false;
}

void scheduler_expect_block(void) {
    struct worker *worker = this_worker;
    struct scheduler *scheduler = worker->scheduler;
    scheduler_run_inline_tasks(scheduler, &worker->inline_tasks);
    relaxed_store(&worker->slice_is_over, true);
    lock_scope(&scheduler->lock);
    worker_queue_run_next(worker);
    worker_leave_bulk_place(worker);
    worker_mark_stuck(worker);
    worker->is_blocked = worker->is_stuck;
    scheduler_find_workers(scheduler);
}

void worker_mark_stuck(struct worker *worker) {
    assert(lock_is_held(&worker->scheduler->lock));
    if (worker->is_stuck || worker->scheduler->stuck_count == STUCK_WORKER_LIMIT)
        return;
    worker->is_stuck = true;
    worker->scheduler->stuck_count++;
}

/* Runs the worker's inline tasks. Then takes the task in its run-next slot, or returns NULL. */
static struct task *next_in_slice(struct worker *worker) {
    if (relaxed_load(&worker->inline_tasks))
        scheduler_run_inline_tasks(worker->scheduler, &worker->inline_tasks);
    return relaxed_load(&worker->run_next) ? take_run_next(worker) : NULL;
}

/* Returns the task from the run-next slot if the slice ended before that task could run, or else NULL. */
static struct task *run_slice(struct worker *worker, struct task *task) {
    do {
        relaxed_store(&worker->task_id, task->id);
        single_writer_increment(&worker->turn_count);
        relaxed_store(&worker->turn_is_long, false);
        if (task->is_interruptible != worker->is_interruptible)
            set_interruptible(worker, task->is_interruptible);
        scheduler_run_turn(worker->scheduler, task);
        assert(holds_no_lock_from(LOCK_SETTINGS));
        task = next_in_slice(worker);
    } while (task && !worker->requeued && !relaxed_load(&worker->slice_is_over));
    return task;
}

void scheduler_run_next(void) {
    struct worker *worker = this_worker;
    struct task *task = next_in_slice(worker);
    if (task)
        task = run_slice(worker, task);
    turn_begin(TURN_NONE);
    if (task)
        scheduler_submit(worker->scheduler, task, task->run_queue);
}

/* Runs a slice, and queues the tasks that are left over. It releases the scheduler's lock meanwhile. */
static void work_on(struct worker *worker, struct task *task) {
    struct scheduler *scheduler = worker->scheduler;
    assert(lock_is_held(&scheduler->lock));
    worker->is_busy = true;
    worker->serves_bulk = task->run_queue == RUN_QUEUE_BULK;
    worker->holds_bulk_place = worker->serves_bulk && task->is_interruptible;
    scheduler->bulk_places += worker->holds_bulk_place;
    worker->slice_began = worker->slice_ended = 0;
    worker->checks_while_blocked = 0;
    relaxed_store(&worker->slice_is_over, false);
    monitor_start(scheduler);
    scheduler_find_workers(scheduler);
    lock_release(&scheduler->lock);
    task = run_slice(worker, task);
    if (!task && !worker->requeued && !relaxed_load(&scheduler->lacks_workers))
        block_cache_flush_thread(); /* cached blocks would keep their pages resident while it sleeps */
    lock_acquire(&scheduler->lock);
    if (task)
        scheduler_enqueue(scheduler, task);
    if (worker->requeued)
        scheduler_enqueue(scheduler, worker->requeued);
    worker->requeued = NULL;
    worker_leave_bulk_place(worker);
    scheduler->stuck_count -= worker->is_stuck;
    worker->is_busy = worker->is_stuck = worker->is_blocked = false;
}

/* This happens when a stuck worker finishes its turn after it was replaced, or when the maximum falls. */
static bool has_too_many(const struct scheduler *scheduler) {
    return scheduler->worker_count > scheduler->max_workers + scheduler->stuck_count;
}

/* Sleeps until wake_idle_worker takes this worker off the idle list. Returns false if it should exit. */
static bool wait_for_work(struct worker *worker) {
    struct scheduler *scheduler = worker->scheduler;
    assert(lock_is_held(&scheduler->lock));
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

/* Releases the scheduler's lock, and frees the worker. Each exiting thread joins the thread that exited
 * before it, and scheduler_stop joins the last. */
static void worker_exit(struct worker *worker) {
    struct scheduler *scheduler = worker->scheduler;
    assert(lock_is_held(&scheduler->lock) && !relaxed_load(&worker->run_next) && !worker->requeued);
    pthread_t predecessor = scheduler->last_exited;
    bool has_predecessor = scheduler->has_exited;
    scheduler->last_exited = worker->thread;
    scheduler->has_exited = true;
    list_remove(&worker->link);
    if (--scheduler->worker_count == 0)
        condition_signal(&scheduler->all_exited);
    scheduler_find_workers(scheduler);
    lock_release(&scheduler->lock);
    this_worker = NULL;
    block_cache_flush_thread();
    free(worker);
    if (has_predecessor)
        pthread_join(predecessor, NULL);
}

static void *worker_main(void *argument) {
    struct worker *worker = this_worker = argument;
    struct scheduler *scheduler = worker->scheduler;
    pthread_setname_np(pthread_self(), "isoport-worker");
    lock_acquire(&scheduler->lock);
    scheduler->waking--;
    while (!has_too_many(scheduler)) {
        struct task *task = scheduler_dequeue(scheduler);
        if (task)
            work_on(worker, task);
        else if (scheduler->stopping || !wait_for_work(worker))
            break;
    }
    worker_exit(worker);
    return NULL;
}

bool worker_start(struct scheduler *scheduler) {
    assert(lock_is_held(&scheduler->lock));
    struct worker *worker = aligned_alloc(_Alignof(struct worker), sizeof *worker);
    if (!worker)
        return false;
    *worker = (struct worker){.scheduler = scheduler};
    list_init(&worker->idle_link);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    pthread_attr_setguardsize(&attributes, STACK_GUARD_SIZE);
    int error = pthread_create(&worker->thread, &attributes, worker_main, worker);
    pthread_attr_destroy(&attributes);
    if (error) {
        free(worker);
        return false;
    }
    list_append(&scheduler->workers, &worker->link);
    scheduler->worker_count++;
    return true;
}
