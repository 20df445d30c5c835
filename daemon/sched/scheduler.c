
#include "daemon/sched/worker.h"

#include <sys/eventfd.h>
#include <unistd.h>

#define LONGEST_SLICE (20 * MILLISECOND)

enum {
    STARVATION_TICKS = 4, /* after this long, a lower lane goes first for once */
    ERRAND_ROUNDS = 4,    /* errands that keep waking each other then queue for the loop */
};

static _Thread_local bool in_loop_callback;
static _Thread_local _Atomic(struct task *) loop_errands;

bool scheduler_init(struct scheduler *scheduler, struct timer_queue *timers, unsigned max_workers) {
    *scheduler = (struct scheduler){.max_workers = max_workers,
                                    .longest_slice = LONGEST_SLICE,
                                    .idle_limit = DEFAULT_WORKER_IDLE_MS * MILLISECOND,
                                    .timers = timers,
                                    .tick.on_expiry = scheduler_tick};
    lock_init(&scheduler->lock, LOCK_SCHEDULER);
    list_init(&scheduler->workers);
    list_init(&scheduler->idle);
    scheduler->inline_task_descriptor = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    return scheduler->inline_task_descriptor >= 0;
}

void scheduler_deinit(struct scheduler *scheduler) {
    assert(!scheduler->queued && !scheduler->inline_tasks.first && list_is_empty(&scheduler->workers));
    timer_cancel(scheduler->timers, &scheduler->tick);
    close(scheduler->inline_task_descriptor);
}

static void append(struct task_queue *queue, struct task *task) {
    task->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = task;
    queue->last = task;
}

void scheduler_enqueue(struct scheduler *scheduler, struct task *task) {
    assert(lock_is_held(&scheduler->lock));
    append(&scheduler->lanes[task->lane], task);
    scheduler->queued++;
}

struct task *scheduler_dequeue(struct scheduler *scheduler) {
    assert(lock_is_held(&scheduler->lock));
    struct task_queue *chosen = NULL;
    for (struct task_queue *lane = scheduler->lanes; lane < scheduler->lanes + RUN_QUEUE_COUNT; lane++)
        if (lane->first && (!chosen || lane->ticks_waited >= STARVATION_TICKS))
            chosen = lane;
    if (!chosen)
        return NULL;
    struct task *task = chosen->first;
    chosen->first = task->next;
    chosen->ticks_waited = 0;
    scheduler->queued--;
    return task;
}

static void wake_idle_worker(struct scheduler *scheduler) {
    struct worker *worker = container_of(list_pop(&scheduler->idle), struct worker, idle_link);
    condition_signal(&worker->wake);
}

void scheduler_dispatch(struct scheduler *scheduler) {
    assert(lock_is_held(&scheduler->lock));
    if (scheduler->queued)
        scheduler_start_ticking(scheduler);
    for (; scheduler->waking < scheduler->queued; scheduler->waking++) {
        if (!list_is_empty(&scheduler->idle))
            wake_idle_worker(scheduler);
        else if (scheduler->worker_count >= scheduler->max_workers + scheduler->stuck_count ||
                 !worker_start(scheduler))
            break; /* the tick tries again */
    }
    relaxed_store(&scheduler->is_short_handed, scheduler->waking < scheduler->queued);
}

void scheduler_configure(struct scheduler *scheduler, unsigned max_workers, uint64_t idle_limit,
                         uint64_t turn_limit) {
    lock_scope(&scheduler->lock);
    scheduler->max_workers = max_workers;
    scheduler->idle_limit = idle_limit;
    /* A task looks at the time when its slice ends. */
    scheduler->longest_slice = turn_limit && turn_limit / 2 < LONGEST_SLICE ? turn_limit / 2 : LONGEST_SLICE;
    scheduler->reports_blocked = turn_limit > 0;
    if (scheduler->stuck_count)
        scheduler_start_ticking(scheduler);
    list_each (link, &scheduler->idle)
        condition_signal(&container_of(link, struct worker, idle_link)->wake);
    scheduler_dispatch(scheduler);
}

static void queue_and_dispatch(struct scheduler *scheduler, struct task *task) {
    lock_scope(&scheduler->lock);
    scheduler_enqueue(scheduler, task);
    scheduler_dispatch(scheduler);
}

static void queue_for_loop(struct scheduler *scheduler, struct task *errand) {
    lock_scope(&scheduler->lock);
    if (!scheduler->inline_tasks.first)
        eventfd_write(scheduler->inline_task_descriptor, 1);
    append(&scheduler->inline_tasks, errand);
}

/* Only its own thread pushes; the tick may empty it. Release: the tick's thread must see the task whole. */
static void push_errand(_Atomic(struct task *) *stack, struct task *errand) {
    errand->next = relaxed_load(stack);
    while (!atomic_compare_exchange_weak_explicit(stack, &errand->next, errand, memory_order_release,
                                                  memory_order_relaxed)) {
    }
}

void scheduler_submit(struct scheduler *scheduler, struct task *task, enum run_queue lane) {
    /* A blocked worker keeps nothing, since the tick may not come to take it over. */
    struct worker *worker = this_worker && !this_worker->is_blocked ? this_worker : NULL;
    task->lane = lane;
    if (!task->is_inline) {
        /* acq_rel: the slot passes a task between this worker and the tick. */
        if (worker)
            task = atomic_exchange_explicit(&worker->next, task, memory_order_acq_rel);
        if (task)
            queue_and_dispatch(scheduler, task);
    } else if (worker || in_loop_callback) {
        push_errand(worker ? &worker->inline_tasks : &loop_errands, task);
    } else {
        queue_for_loop(scheduler, task);
    }
}

bool scheduler_submit_if_idle(struct scheduler *scheduler, struct task *task) {
    struct worker *worker = this_worker;
    task->lane = RUN_QUEUE_WOKEN;
    if (worker && !relaxed_load(&worker->next) && scheduler_is_otherwise_idle()) {
        scheduler_submit(scheduler, task, RUN_QUEUE_WOKEN);
        return true;
    }
    lock_scope(&scheduler->lock);
    if (scheduler->stopping || scheduler->waking < scheduler->queued ||
        (list_is_empty(&scheduler->idle) &&
         scheduler->worker_count >= scheduler->max_workers + scheduler->stuck_count))
        return false;
    scheduler_enqueue(scheduler, task);
    scheduler_dispatch(scheduler);
    return true;
}

bool scheduler_is_otherwise_idle(void) {
    struct worker *worker = this_worker;
    return !worker->again && !relaxed_load(&worker->slice_is_over) &&
           !relaxed_load(&worker->scheduler->is_short_handed);
}

void scheduler_requeue(struct scheduler *scheduler, struct task *task) {
    if (task->is_inline) {
        queue_for_loop(scheduler, task);
        return;
    }
    /* One that only came last in a slice has not used it up. */
    task->lane = relaxed_load(&this_worker->turn_is_long) ? RUN_QUEUE_BUSY : RUN_QUEUE_WOKEN;
    this_worker->again = task;
}

bool scheduler_slice_is_over(void) {
    return this_worker && relaxed_load(&this_worker->slice_is_over);
}

void scheduler_run_inline_tasks(struct scheduler *scheduler, _Atomic(struct task *) *stack) {
    for (unsigned round = 0; relaxed_load(stack); round++) {
        struct task *errand = atomic_exchange_explicit(stack, NULL, memory_order_acquire);
        for (struct task *next; errand; errand = next) {
            next = errand->next;
            if (round < ERRAND_ROUNDS)
                errand->run(errand);
            else
                queue_for_loop(scheduler, errand);
        }
    }
}

void scheduler_adopt_inline_tasks(struct task *errands) {
    for (struct task *next; errands; errands = next) {
        next = errands->next;
        push_errand(&loop_errands, errands);
    }
}

void scheduler_enter_loop(void) {
    in_loop_callback = true;
}

void scheduler_leave_loop(struct scheduler *scheduler) {
    scheduler_run_inline_tasks(scheduler, &loop_errands);
    in_loop_callback = false;
}

void scheduler_collect_inline_tasks(struct scheduler *scheduler) {
    lock_scope(&scheduler->lock);
    eventfd_read(scheduler->inline_task_descriptor, &(eventfd_t){0});
    scheduler_adopt_inline_tasks(scheduler->inline_tasks.first);
    scheduler->inline_tasks.first = NULL;
}

static void join_last_retired(struct scheduler *scheduler) {
    if (scheduler->has_retired)
        pthread_join(scheduler->last_retired, NULL);
    scheduler->has_retired = false;
}

void scheduler_abandon(struct scheduler *scheduler) {
    lock_acquire(&scheduler->lock);
    join_last_retired(scheduler);
}

bool scheduler_stop(struct scheduler *scheduler, uint64_t deadline) {
    lock_scope(&scheduler->lock);
    scheduler->stopping = true;
    for (; !list_is_empty(&scheduler->idle); scheduler->waking++)
        wake_idle_worker(scheduler);
    while (scheduler->worker_count)
        if (!condition_wait(&scheduler->all_retired, &scheduler->lock, deadline))
            return false;
    join_last_retired(scheduler);
    if (!scheduler->queued)
        return true;
    scheduler_dispatch(scheduler); /* no worker could be started for it */
    return false;
}
