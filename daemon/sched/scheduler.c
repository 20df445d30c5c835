#include "daemon/sched/worker.h"

#include <sys/eventfd.h>
#include <unistd.h>

#define LONGEST_SLICE (20 * MILLISECOND)

enum {
    STARVATION_CHECKS = 4, /* after this many checks, a less urgent run queue goes first for one task */
    INLINE_ROUNDS = 4, /* after this many, inline tasks that keep waking each other go to the event loop */
    HEAVY_INLINE_TASKS = 4, /* a thread runs this many at once, and the rest go to the bulk queue */
};

_Thread_local struct turn this_turn;

static _Thread_local bool in_loop_callback;
static _Thread_local _Atomic(struct task *) loop_inline_tasks;

/* What the inline task that is running has submitted to the bulk queue. */
static _Thread_local struct {
    bool is_holding;
    struct task_queue tasks;
} held_bulk;

bool scheduler_init(struct scheduler *scheduler, struct timer_queue *timers, unsigned max_workers) {
    *scheduler = (struct scheduler){.max_workers = max_workers,
                                    .longest_slice = LONGEST_SLICE,
                                    .idle_limit = DEFAULT_WORKER_IDLE_MS * MILLISECOND,
                                    .timers = timers,
                                    .monitor.on_expiry = monitor_check};
    lock_init(&scheduler->lock, LOCK_SCHEDULER);
    list_init(&scheduler->workers);
    list_init(&scheduler->idle);
    scheduler->inline_task_descriptor = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    return scheduler->inline_task_descriptor >= 0;
}

void scheduler_deinit(struct scheduler *scheduler) {
    assert(!scheduler->queued && !scheduler->inline_tasks.first && list_is_empty(&scheduler->workers));
    timer_cancel(scheduler->timers, &scheduler->monitor);
    close(scheduler->inline_task_descriptor);
}

void scheduler_enqueue(struct scheduler *scheduler, struct task *task) {
    assert(lock_is_held(&scheduler->lock));
    if (task->run_queue == RUN_QUEUE_BULK)
        bulk_queue_append(&scheduler->bulk, task);
    else
        task_queue_append(&scheduler->run_queues[task->run_queue], task);
    scheduler->queued++;
}

static bool bulk_has_place(const struct scheduler *scheduler) {
    return scheduler->bulk_places < scheduler->max_workers;
}

struct task *scheduler_dequeue(struct scheduler *scheduler) {
    assert(lock_is_held(&scheduler->lock));
    struct task_queue *chosen = NULL;
    for (struct task_queue *queue = scheduler->run_queues; queue < scheduler->run_queues + RUN_QUEUE_BULK;
         queue++)
        if (queue->first && (!chosen || queue->checks_waited >= STARVATION_CHECKS))
            chosen = queue;
    if (scheduler->bulk.count && bulk_has_place(scheduler) && (!chosen || scheduler->bulk.goes_first)) {
        scheduler->queued--;
        return bulk_queue_take(&scheduler->bulk);
    }
    if (!chosen)
        return NULL;
    struct task *task = chosen->first;
    chosen->first = task->next;
    chosen->checks_waited = 0;
    scheduler->queued--;
    return task;
}

static void wake_idle_worker(struct scheduler *scheduler) {
    struct worker *worker = container_of(list_pop(&scheduler->idle), struct worker, idle_link);
    condition_signal(&worker->wake);
}

void scheduler_find_workers(struct scheduler *scheduler) {
    assert(lock_is_held(&scheduler->lock));
    if (scheduler->queued)
        monitor_start(scheduler);
    size_t runnable = scheduler->queued - (bulk_has_place(scheduler) ? 0 : scheduler->bulk.count);
    for (; scheduler->waking < runnable; scheduler->waking++) {
        if (!list_is_empty(&scheduler->idle))
            wake_idle_worker(scheduler);
        else if (scheduler->worker_count >= scheduler->max_workers + scheduler->stuck_count ||
                 !worker_start(scheduler))
            break; /* the monitor tries again */
    }
    relaxed_store(&scheduler->lacks_workers, scheduler->waking < scheduler->queued);
}

void scheduler_configure(struct scheduler *scheduler, unsigned max_workers, uint64_t idle_limit,
                         uint64_t turn_limit) {
    lock_scope(&scheduler->lock);
    scheduler->max_workers = max_workers;
    scheduler->idle_limit = idle_limit;
    /* A task compares its running time with the limit only when its slice ends. */
    scheduler->longest_slice = turn_limit && turn_limit / 2 < LONGEST_SLICE ? turn_limit / 2 : LONGEST_SLICE;
    scheduler->reports_blocked = turn_limit > 0;
    if (scheduler->stuck_count)
        monitor_start(scheduler);
    list_for_each (worker, &scheduler->idle, struct worker, idle_link)
        condition_signal(&worker->wake);
    scheduler_find_workers(scheduler);
}

static void queue_for_workers(struct scheduler *scheduler, struct task *task) {
    lock_scope(&scheduler->lock);
    scheduler_enqueue(scheduler, task);
    scheduler_find_workers(scheduler);
}

static void queue_for_loop(struct scheduler *scheduler, struct task *task) {
    lock_scope(&scheduler->lock);
    if (!scheduler->inline_tasks.first)
        eventfd_write(scheduler->inline_task_descriptor, 1);
    task_queue_append(&scheduler->inline_tasks, task);
}

/* Only the stack's own thread pushes, but the monitor may empty it. The release publishes the task. */
static void push_inline_task(_Atomic(struct task *) *stack, struct task *task) {
    task->next = relaxed_load(stack);
    while (!atomic_compare_exchange_weak_explicit(stack, &task->next, task, memory_order_release,
                                                  memory_order_relaxed)) {
    }
}

__attribute__((noinline)) void scheduler_submit_bulk(struct scheduler *scheduler, struct task *task,
                                                     uint64_t waker_id) {
    bulk_queue_assign(task, waker_id);
    if (held_bulk.is_holding)
        task_queue_append(&held_bulk.tasks, task);
    else
        queue_for_workers(scheduler, task);
}

static __attribute__((noinline)) void queue_held_bulk(struct scheduler *scheduler) {
    lock_scope(&scheduler->lock);
    for (struct task *task; (task = held_bulk.tasks.first);) {
        held_bulk.tasks.first = task->next;
        scheduler_enqueue(scheduler, task);
    }
    scheduler_find_workers(scheduler);
}

void scheduler_run_turn(struct scheduler *scheduler, struct task *task) {
    turn_begin(task->id);
    held_bulk.is_holding = task->is_inline;
    task->run(task);
    held_bulk.is_holding = false;
    if (held_bulk.tasks.first)
        queue_held_bulk(scheduler);
}

void scheduler_submit(struct scheduler *scheduler, struct task *task, enum run_queue run_queue) {
    this_turn.wakes += run_queue == RUN_QUEUE_WOKEN;
    if (turn_is_bulk() && run_queue == RUN_QUEUE_WOKEN) {
        scheduler_submit_bulk(scheduler, task, this_turn.task_id);
        return;
    }
    /* A blocked worker keeps no task for itself, since the monitor may not run to take it away. */
    struct worker *worker = this_worker && !this_worker->is_blocked ? this_worker : NULL;
    task->run_queue = run_queue;
    if (!task->is_inline) {
        /* This is acq_rel, since the slot passes a task between this worker and the monitor. */
        if (worker)
            task = atomic_exchange_explicit(&worker->run_next, task, memory_order_acq_rel);
        if (task)
            queue_for_workers(scheduler, task);
    } else if (worker || in_loop_callback) {
        push_inline_task(worker ? &worker->inline_tasks : &loop_inline_tasks, task);
    } else {
        queue_for_loop(scheduler, task);
    }
}

bool scheduler_submit_if_idle(struct scheduler *scheduler, struct task *task) {
    struct worker *worker = this_worker;
    task->run_queue = RUN_QUEUE_WOKEN;
    if (worker && !relaxed_load(&worker->run_next) && scheduler_is_otherwise_idle()) {
        scheduler_submit(scheduler, task, RUN_QUEUE_WOKEN);
        return true;
    }
    lock_scope(&scheduler->lock);
    if (scheduler->stopping || scheduler->waking < scheduler->queued ||
        (list_is_empty(&scheduler->idle) &&
         scheduler->worker_count >= scheduler->max_workers + scheduler->stuck_count))
        return false;
    scheduler_enqueue(scheduler, task);
    scheduler_find_workers(scheduler);
    return true;
}

bool scheduler_is_otherwise_idle(void) {
    struct worker *worker = this_worker;
    return !worker->requeued && !relaxed_load(&worker->slice_is_over) &&
           !relaxed_load(&worker->scheduler->lacks_workers);
}

void scheduler_requeue(struct scheduler *scheduler, struct task *task) {
    if (task->is_inline) {
        if (turn_is_bulk())
            scheduler_submit_bulk(scheduler, task, this_turn.task_id);
        else
            queue_for_loop(scheduler, task);
        return;
    }
    /* A task with a short turn only happened to be last in the slice, and so keeps its priority. */
    task->run_queue = relaxed_load(&this_worker->turn_is_long) ? RUN_QUEUE_BUSY : RUN_QUEUE_WOKEN;
    if (task->run_queue == RUN_QUEUE_BUSY && turn_is_bulk())
        bulk_queue_assign(task, this_turn.task_id);
    this_worker->requeued = task;
}

bool scheduler_slice_is_over(void) {
    return this_worker && relaxed_load(&this_worker->slice_is_over);
}

void scheduler_run_inline_tasks(struct scheduler *scheduler, _Atomic(struct task *) *stack) {
    unsigned heavy_count = 0;
    for (unsigned round = 0; relaxed_load(stack); round++) {
        struct task *task = atomic_exchange_explicit(stack, NULL, memory_order_acquire);
        for (struct task *next; task; task = next) {
            next = task->next;
            if (task->is_heavy && ++heavy_count > HEAVY_INLINE_TASKS) {
                scheduler_submit_bulk(scheduler, task, TURN_NONE);
            } else if (round < INLINE_ROUNDS) {
                scheduler_run_turn(scheduler, task);
            } else {
                queue_for_loop(scheduler, task);
            }
        }
    }
    turn_begin(TURN_NONE);
}

void scheduler_adopt_inline_tasks(struct task *tasks) {
    for (struct task *next; tasks; tasks = next) {
        next = tasks->next;
        push_inline_task(&loop_inline_tasks, tasks);
    }
}

void scheduler_enter_loop(void) {
    in_loop_callback = true;
}

void scheduler_leave_loop(struct scheduler *scheduler) {
    scheduler_run_inline_tasks(scheduler, &loop_inline_tasks);
    in_loop_callback = false;
}

void scheduler_collect_inline_tasks(struct scheduler *scheduler) {
    lock_scope(&scheduler->lock);
    eventfd_read(scheduler->inline_task_descriptor, &(eventfd_t){0});
    scheduler_adopt_inline_tasks(scheduler->inline_tasks.first);
    scheduler->inline_tasks.first = NULL;
}

static void join_last_exited(struct scheduler *scheduler) {
    if (scheduler->has_exited)
        pthread_join(scheduler->last_exited, NULL);
    scheduler->has_exited = false;
}

void scheduler_abandon(struct scheduler *scheduler) {
    lock_acquire(&scheduler->lock);
    join_last_exited(scheduler);
}

bool scheduler_stop(struct scheduler *scheduler, uint64_t deadline) {
    lock_scope(&scheduler->lock);
    scheduler->stopping = true;
    for (; !list_is_empty(&scheduler->idle); scheduler->waking++)
        wake_idle_worker(scheduler);
    while (scheduler->worker_count)
        if (!condition_wait(&scheduler->all_exited, &scheduler->lock, deadline))
            return false;
    join_last_exited(scheduler);
    if (!scheduler->queued)
        return true;
    scheduler_find_workers(scheduler); /* tasks remain because no worker could be started, so try again */
    return false;
}
