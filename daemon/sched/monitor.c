/* The pool's tick, which runs on the loop while any worker is busy. Workers read no clock and arm no timer:
 * the tick compares what it sees with what it saw last time. */
#include "daemon/sched/worker.h"

#define SHARED_SLICE (4 * MILLISECOND) /* while only other busy isolates wait */
#define STUCK_AFTER (25 * MILLISECOND) /* past the end of its slice */
#define REPORT_INTERVAL (25 * MILLISECOND)

enum { TICKS_TO_MISS_A_WORKER = 2 }; /* on_tick compares one tick with the last */

struct stuck_task {
    uint64_t id, duration;
};

void pool_start_ticking(struct pool *pool) {
    if (pool->ticking)
        return;
    pool->ticking = true;
    alarm_set(pool->alarms, &pool->tick, clock_now() + TICK_INTERVAL);
}

/* Acquire: pairs with the worker's release of the same slots. */
static void take_over(struct pool *pool, struct worker *worker) {
    struct task *next = atomic_exchange_explicit(&worker->next, NULL, memory_order_acquire);
    if (next)
        pool_enqueue(pool, next);
    pool_adopt_errands(atomic_exchange_explicit(&worker->errands, NULL, memory_order_acquire));
}

static void watch_turn(struct pool *pool, struct worker *worker) {
    uint64_t turns = relaxed_load(&worker->turns);
    if (worker->slice_began && turns == worker->seen_turns) {
        relaxed_store(&worker->turn_is_long, true);
        take_over(pool, worker);
    }
    worker->seen_turns = turns;
}

static bool slice_should_end(const struct pool *pool, uint64_t age) {
    if (pool->queued <= pool->waking)
        return age >= pool->longest_slice;
    return pool->lanes[LANE_WOKEN].first || pool->lanes[LANE_NEW].first || age >= SHARED_SLICE ||
           age >= pool->longest_slice;
}

static void watch_slice(struct pool *pool, struct worker *worker, uint64_t now) {
    if (!worker->slice_began) {
        worker->slice_began = now;
        return;
    }
    if (!worker->over_since) {
        if (!slice_should_end(pool, now - worker->slice_began))
            return;
        worker->over_since = now;
        relaxed_store(&worker->slice_is_over, true);
    }
    if (worker->is_interruptible) {
        pthread_kill(worker->thread, POOL_SIGNAL);
        worker->was_signalled = true;
    }
    if (now - worker->over_since >= STUCK_AFTER)
        worker_replace(worker);
}

static bool is_overdue(const struct worker *worker, uint64_t now) {
    return worker->is_busy && worker->over_since && now >= worker->over_since + STUCK_AFTER;
}

/* A module may block for hours, and the daemon is idle meanwhile. */
static bool needs_next_tick(struct worker *worker) {
    worker->ticks_blocked += worker->is_blocked && worker->ticks_blocked < TICKS_TO_MISS_A_WORKER;
    return worker->ticks_blocked < TICKS_TO_MISS_A_WORKER;
}

void pool_tick(struct alarm *alarm, uint64_t now) {
    struct pool *pool = container_of(alarm, struct pool, tick);
    struct stuck_task stuck[POOL_STUCK_LIMIT];
    size_t stuck_count = 0;
    bool has_blocked = false;

    lock_acquire(&pool->lock);
    for (struct task_queue *lane = pool->lanes; lane < pool->lanes + LANE_COUNT; lane++)
        lane->ticks_waited += lane->first != NULL;
    pool->ticking = pool->queued > 0;
    list_each (link, &pool->workers) {
        struct worker *worker = container_of(link, struct worker, link);
        if (!worker->is_busy)
            continue;
        pool->ticking |= needs_next_tick(worker);
        has_blocked |= worker->is_blocked;
        watch_turn(pool, worker);
        pool_dispatch(pool);
        watch_slice(pool, worker, now);
        if (is_overdue(worker, now) && now >= worker->last_reported + REPORT_INTERVAL &&
            stuck_count < POOL_STUCK_LIMIT) {
            worker->last_reported = now;
            stuck[stuck_count++] = (struct stuck_task){relaxed_load(&worker->task_id),
                                                       worker->is_blocked ? 0 : now - worker->slice_began};
        }
    }
    pool_dispatch(pool);
    if (pool->ticking)
        alarm_set(pool->alarms, &pool->tick, now + TICK_INTERVAL);
    else if (has_blocked && pool->reports_blocked)
        alarm_set(pool->alarms, &pool->tick, now + REPORT_INTERVAL);
    lock_release(&pool->lock);

    if (pool->on_tick)
        pool->on_tick(pool->tick_context);
    for (size_t index = 0; index < stuck_count; index++)
        pool->on_stuck(pool, stuck[index].id, stuck[index].duration);
}

size_t pool_stuck_tasks(struct pool *pool, uint64_t ids[static POOL_STUCK_LIMIT]) {
    uint64_t now = clock_now();
    size_t count = 0;
    lock_scope(&pool->lock);
    list_each (link, &pool->workers) {
        struct worker *worker = container_of(link, struct worker, link);
        if (is_overdue(worker, now) && !worker->is_blocked && count < POOL_STUCK_LIMIT)
            ids[count++] = relaxed_load(&worker->task_id);
    }
    return count;
}
