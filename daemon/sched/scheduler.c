#include "daemon/account/limits.h"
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

bool pool_init(struct pool *pool, struct alarms *alarms, unsigned max_workers) {
    *pool = (struct pool){.max_workers = max_workers,
                          .longest_slice = LONGEST_SLICE,
                          .idle_limit = DEFAULT_WORKER_IDLE_MS * MILLISECOND,
                          .alarms = alarms,
                          .tick.ring = pool_tick};
    lock_init(&pool->lock);
    list_init(&pool->workers);
    list_init(&pool->idle);
    pool->errand_descriptor = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    return pool->errand_descriptor >= 0;
}

void pool_deinit(struct pool *pool) {
    close(pool->errand_descriptor);
}

static void append(struct task_queue *queue, struct task *task) {
    task->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = task;
    queue->last = task;
}

void pool_enqueue(struct pool *pool, struct task *task) {
    append(&pool->lanes[task->lane], task);
    pool->queued++;
}

struct task *pool_dequeue(struct pool *pool) {
    struct task_queue *chosen = NULL;
    for (struct task_queue *lane = pool->lanes; lane < pool->lanes + LANE_COUNT; lane++)
        if (lane->first && (!chosen || lane->ticks_waited >= STARVATION_TICKS))
            chosen = lane;
    if (!chosen)
        return NULL;
    struct task *task = chosen->first;
    chosen->first = task->next;
    chosen->ticks_waited = 0;
    pool->queued--;
    return task;
}

static void wake_idle_worker(struct pool *pool) {
    struct worker *worker = container_of(list_pop(&pool->idle), struct worker, idle_link);
    condition_signal(&worker->wake);
}

void pool_dispatch(struct pool *pool) {
    if (pool->queued)
        pool_start_ticking(pool);
    for (; pool->waking < pool->queued; pool->waking++) {
        if (!list_is_empty(&pool->idle))
            wake_idle_worker(pool);
        else if (pool->worker_count >= pool->max_workers + pool->stuck_count || !worker_start(pool))
            break; /* the tick tries again */
    }
    relaxed_store(&pool->is_short_handed, pool->waking < pool->queued);
}

void pool_configure(struct pool *pool, unsigned max_workers, uint64_t idle_limit, uint64_t turn_limit) {
    lock_scope(&pool->lock);
    pool->max_workers = max_workers;
    pool->idle_limit = idle_limit;
    /* A task looks at the time when its slice ends. */
    pool->longest_slice = turn_limit && turn_limit / 2 < LONGEST_SLICE ? turn_limit / 2 : LONGEST_SLICE;
    pool->reports_blocked = turn_limit > 0;
    if (pool->stuck_count)
        pool_start_ticking(pool);
    list_each (link, &pool->idle)
        condition_signal(&container_of(link, struct worker, idle_link)->wake);
    pool_dispatch(pool);
}

static void queue_and_dispatch(struct pool *pool, struct task *task) {
    lock_scope(&pool->lock);
    pool_enqueue(pool, task);
    pool_dispatch(pool);
}

static void queue_for_loop(struct pool *pool, struct task *errand) {
    lock_scope(&pool->lock);
    if (!pool->errands.first)
        eventfd_write(pool->errand_descriptor, 1);
    append(&pool->errands, errand);
}

/* Only its own thread pushes; the tick may empty it. Release: the tick's thread must see the task whole. */
static void push_errand(_Atomic(struct task *) *stack, struct task *errand) {
    errand->next = relaxed_load(stack);
    while (!atomic_compare_exchange_weak_explicit(stack, &errand->next, errand, memory_order_release,
                                                  memory_order_relaxed)) {
    }
}

void pool_submit(struct pool *pool, struct task *task, enum lane lane) {
    /* A blocked worker keeps nothing, since the tick may not come to take it over. */
    struct worker *worker = this_worker && !this_worker->is_blocked ? this_worker : NULL;
    task->lane = lane;
    if (!task->is_errand) {
        /* acq_rel: the slot passes a task between this worker and the tick. */
        if (worker)
            task = atomic_exchange_explicit(&worker->next, task, memory_order_acq_rel);
        if (task)
            queue_and_dispatch(pool, task);
    } else if (worker || in_loop_callback) {
        push_errand(worker ? &worker->errands : &loop_errands, task);
    } else {
        queue_for_loop(pool, task);
    }
}

bool pool_offer(struct pool *pool, struct task *task) {
    struct worker *worker = this_worker;
    task->lane = LANE_WOKEN;
    if (worker && !relaxed_load(&worker->next) && pool_can_spare_worker()) {
        pool_submit(pool, task, LANE_WOKEN);
        return true;
    }
    lock_scope(&pool->lock);
    if (pool->stopping || pool->waking < pool->queued ||
        (list_is_empty(&pool->idle) && pool->worker_count >= pool->max_workers + pool->stuck_count))
        return false;
    pool_enqueue(pool, task);
    pool_dispatch(pool);
    return true;
}

bool pool_can_spare_worker(void) {
    struct worker *worker = this_worker;
    return !worker->again && !relaxed_load(&worker->slice_is_over) &&
           !relaxed_load(&worker->pool->is_short_handed);
}

void pool_requeue(struct pool *pool, struct task *task) {
    if (task->is_errand) {
        queue_for_loop(pool, task);
        return;
    }
    /* One that only came last in a slice has not used it up. */
    task->lane = relaxed_load(&this_worker->turn_is_long) ? LANE_BUSY : LANE_WOKEN;
    this_worker->again = task;
}

bool pool_slice_is_over(void) {
    return this_worker && relaxed_load(&this_worker->slice_is_over);
}

void pool_run_errands(struct pool *pool, _Atomic(struct task *) *stack) {
    for (unsigned round = 0; relaxed_load(stack); round++) {
        struct task *errand = atomic_exchange_explicit(stack, NULL, memory_order_acquire);
        for (struct task *next; errand; errand = next) {
            next = errand->next;
            if (round < ERRAND_ROUNDS)
                errand->run(errand);
            else
                queue_for_loop(pool, errand);
        }
    }
}

void pool_adopt_errands(struct task *errands) {
    for (struct task *next; errands; errands = next) {
        next = errands->next;
        push_errand(&loop_errands, errands);
    }
}

void pool_enter_loop(void) {
    in_loop_callback = true;
}

void pool_leave_loop(struct pool *pool) {
    pool_run_errands(pool, &loop_errands);
    in_loop_callback = false;
}

void pool_collect_errands(struct pool *pool) {
    lock_scope(&pool->lock);
    eventfd_read(pool->errand_descriptor, &(eventfd_t){0});
    pool_adopt_errands(pool->errands.first);
    pool->errands.first = NULL;
}

static void join_last_retired(struct pool *pool) {
    if (pool->has_retired)
        pthread_join(pool->last_retired, NULL);
    pool->has_retired = false;
}

void pool_abandon(struct pool *pool) {
    lock_acquire(&pool->lock);
    join_last_retired(pool);
}

bool pool_stop(struct pool *pool, uint64_t deadline) {
    lock_scope(&pool->lock);
    pool->stopping = true;
    for (; !list_is_empty(&pool->idle); pool->waking++)
        wake_idle_worker(pool);
    while (pool->worker_count)
        if (!condition_wait(&pool->all_retired, &pool->lock, deadline))
            return false;
    join_last_retired(pool);
    if (!pool->queued)
        return true;
    pool_dispatch(pool); /* no worker could be started for it */
    return false;
}
