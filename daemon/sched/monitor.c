/* The scheduler's tick, which runs on the loop while any worker is busy. Workers read no clock and arm no
 * timer: the tick compares what it sees with what it saw last time. */
#include "daemon/sched/worker.h"

#define SHARED_SLICE (4 * MILLISECOND) /* while only other busy isolates wait */
#define STUCK_AFTER (25 * MILLISECOND) /* past the end of its slice */
#define REPORT_INTERVAL (25 * MILLISECOND)

enum { TICKS_TO_MISS_A_WORKER = 2 }; /* on_tick compares one tick with the last */

struct stuck_task {
    uint64_t id, duration;
};

void scheduler_start_ticking(struct scheduler *scheduler) {
    if (scheduler->ticking)
        return;
    scheduler->ticking = true;
    timer_arm(scheduler->timers, &scheduler->tick, clock_now() + TICK_INTERVAL);
}

/* Acquire: pairs with the worker's release of the same slots. */
static void take_over(struct scheduler *scheduler, struct worker *worker) {
    struct task *next = atomic_exchange_explicit(&worker->next, NULL, memory_order_acquire);
    if (next)
        scheduler_enqueue(scheduler, next);
    scheduler_adopt_inline_tasks(atomic_exchange_explicit(&worker->inline_tasks, NULL, memory_order_acquire));
}

static void watch_turn(struct scheduler *scheduler, struct worker *worker) {
    uint64_t turns = relaxed_load(&worker->turns);
    if (worker->slice_began && turns == worker->seen_turns) {
        relaxed_store(&worker->turn_is_long, true);
        take_over(scheduler, worker);
    }
    worker->seen_turns = turns;
}

static bool slice_should_end(const struct scheduler *scheduler, uint64_t age) {
    if (scheduler->queued <= scheduler->waking)
        return age >= scheduler->longest_slice;
    return scheduler->lanes[RUN_QUEUE_WOKEN].first || scheduler->lanes[RUN_QUEUE_NEW].first ||
           age >= SHARED_SLICE || age >= scheduler->longest_slice;
}

static void watch_slice(struct scheduler *scheduler, struct worker *worker, uint64_t now) {
    if (!worker->slice_began) {
        worker->slice_began = now;
        return;
    }
    if (!worker->over_since) {
        if (!slice_should_end(scheduler, now - worker->slice_began))
            return;
        worker->over_since = now;
        relaxed_store(&worker->slice_is_over, true);
    }
    if (worker->is_interruptible) {
        pthread_kill(worker->thread, PREEMPT_SIGNAL);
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

void scheduler_tick(struct timer *timer, uint64_t now) {
    struct scheduler *scheduler = container_of(timer, struct scheduler, tick);
    struct stuck_task stuck[STUCK_WORKER_LIMIT];
    size_t stuck_count = 0;
    bool has_blocked = false;

    lock_acquire(&scheduler->lock);
    for (struct task_queue *lane = scheduler->lanes; lane < scheduler->lanes + RUN_QUEUE_COUNT; lane++)
        lane->ticks_waited += lane->first != NULL;
    scheduler->ticking = scheduler->queued > 0;
    list_each (link, &scheduler->workers) {
        struct worker *worker = container_of(link, struct worker, link);
        if (!worker->is_busy)
            continue;
        scheduler->ticking |= needs_next_tick(worker);
        has_blocked |= worker->is_blocked;
        watch_turn(scheduler, worker);
        scheduler_dispatch(scheduler);
        watch_slice(scheduler, worker, now);
        if (is_overdue(worker, now) && now >= worker->last_reported + REPORT_INTERVAL &&
            stuck_count < STUCK_WORKER_LIMIT) {
            worker->last_reported = now;
            stuck[stuck_count++] = (struct stuck_task){relaxed_load(&worker->task_id),
                                                       worker->is_blocked ? 0 : now - worker->slice_began};
        }
    }
    scheduler_dispatch(scheduler);
    if (scheduler->ticking)
        timer_arm(scheduler->timers, &scheduler->tick, now + TICK_INTERVAL);
    else if (has_blocked && scheduler->reports_blocked)
        timer_arm(scheduler->timers, &scheduler->tick, now + REPORT_INTERVAL);
    lock_release(&scheduler->lock);

    if (scheduler->on_monitor)
        scheduler->on_monitor(scheduler->monitor_context);
    for (size_t index = 0; index < stuck_count; index++)
        scheduler->on_stuck(scheduler, stuck[index].id, stuck[index].duration);
}

size_t scheduler_stuck_tasks(struct scheduler *scheduler, uint64_t ids[static STUCK_WORKER_LIMIT]) {
    uint64_t now = clock_now();
    size_t count = 0;
    lock_scope(&scheduler->lock);
    list_each (link, &scheduler->workers) {
        struct worker *worker = container_of(link, struct worker, link);
        if (is_overdue(worker, now) && !worker->is_blocked && count < STUCK_WORKER_LIMIT)
            ids[count++] = relaxed_load(&worker->task_id);
    }
    return count;
}
