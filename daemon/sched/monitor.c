/* The monitor (see scheduler.h). Workers read no clock and arm no timer for their turns. Instead each check
 * compares a worker's state with what the last check saw. */
#include "daemon/sched/worker.h"

#define CHECK_INTERVAL MILLISECOND
#define SHARED_SLICE (4 * MILLISECOND)     /* a slice while only busy and bulk tasks wait */
#define STUCK_AFTER (25 * MILLISECOND)     /* counted from the end of the slice */
#define LONGEST_BULK_PLACE SECOND          /* so that endless turns cannot stop the bulk queue */
#define REPORT_INTERVAL (25 * MILLISECOND) /* between calls of on_stuck for one worker */

enum { CHECKS_WHILE_BLOCKED = 2 }; /* on_monitor needs two checks to see that a task has stopped running */

struct stuck_task {
    uint64_t id, duration;
};

void monitor_start(struct scheduler *scheduler) {
    assert(lock_is_held(&scheduler->lock));
    if (scheduler->is_monitoring)
        return;
    scheduler->is_monitoring = true;
    timer_arm(scheduler->timers, &scheduler->monitor, clock_now() + CHECK_INTERVAL);
}

/* If the worker is in the same turn as at the last check, takes away the tasks that wait for that turn to
 * end. The acquire pairs with the release in push_inline_task. */
static void check_turn(struct worker *worker) {
    uint64_t turn_count = relaxed_load(&worker->turn_count);
    if (worker->slice_began && turn_count == worker->seen_turn_count) {
        relaxed_store(&worker->turn_is_long, true);
        worker_queue_run_next(worker);
        scheduler_adopt_inline_tasks(
            atomic_exchange_explicit(&worker->inline_tasks, NULL, memory_order_acquire));
    }
    worker->seen_turn_count = turn_count;
}

static bool slice_should_end(const struct scheduler *scheduler, uint64_t age) {
    if (scheduler->queued <= scheduler->waking)
        return age >= scheduler->longest_slice;
    return scheduler->run_queues[RUN_QUEUE_WOKEN].first || scheduler->run_queues[RUN_QUEUE_NEW].first ||
           scheduler->bulk.goes_first || age >= SHARED_SLICE || age >= scheduler->longest_slice;
}

static void check_slice(struct scheduler *scheduler, struct worker *worker, uint64_t now) {
    if (!worker->slice_began) {
        worker->slice_began = now;
        return;
    }
    if (!worker->slice_ended) {
        if (!slice_should_end(scheduler, now - worker->slice_began))
            return;
        worker->slice_ended = now;
        relaxed_store(&worker->slice_is_over, true);
    }
    if (worker->is_interruptible) {
        pthread_kill(worker->thread, PREEMPT_SIGNAL);
        worker->was_signalled = true;
    }
    if (now - worker->slice_ended >= STUCK_AFTER)
        worker_mark_stuck(worker);
    if (now - worker->slice_ended >= LONGEST_BULK_PLACE)
        worker_leave_bulk_place(worker);
}

static bool is_overdue(const struct worker *worker, uint64_t now) {
    return worker->is_busy && worker->slice_ended && now >= worker->slice_ended + STUCK_AFTER;
}

/* A task may block for hours, and the monitor must not keep an idle daemon awake meanwhile. */
static bool needs_another_check(struct worker *worker) {
    worker->checks_while_blocked += worker->is_blocked && worker->checks_while_blocked < CHECKS_WHILE_BLOCKED;
    return worker->checks_while_blocked < CHECKS_WHILE_BLOCKED;
}

static bool is_serving_bulk(struct scheduler *scheduler) {
    list_for_each (worker, &scheduler->workers, struct worker, link)
        if (worker->is_busy && worker->serves_bulk && !worker->is_stuck)
            return true;
    return false;
}

void monitor_check(struct timer *timer, uint64_t now) {
    struct scheduler *scheduler = container_of(timer, struct scheduler, monitor);
    struct stuck_task stuck[STUCK_WORKER_LIMIT];
    size_t stuck_count = 0;
    bool has_blocked = false;

    lock_acquire(&scheduler->lock);
    for (struct task_queue *queue = scheduler->run_queues; queue < scheduler->run_queues + RUN_QUEUE_BULK;
         queue++)
        queue->checks_waited += queue->first != NULL;
    bulk_queue_check(&scheduler->bulk, is_serving_bulk(scheduler));
    scheduler->is_monitoring = scheduler->queued > 0;
    list_for_each (worker, &scheduler->workers, struct worker, link) {
        if (!worker->is_busy)
            continue;
        scheduler->is_monitoring |= needs_another_check(worker);
        has_blocked |= worker->is_blocked;
        check_turn(worker);
        scheduler_find_workers(scheduler);
        check_slice(scheduler, worker, now);
        if (is_overdue(worker, now) && now >= worker->last_reported + REPORT_INTERVAL &&
            stuck_count < STUCK_WORKER_LIMIT) {
            worker->last_reported = now;
            stuck[stuck_count++] = (struct stuck_task){relaxed_load(&worker->task_id),
                                                       worker->is_blocked ? 0 : now - worker->slice_began};
        }
    }
    scheduler_find_workers(scheduler);
    if (scheduler->is_monitoring)
        timer_arm(scheduler->timers, &scheduler->monitor, now + CHECK_INTERVAL);
    else if (has_blocked && scheduler->reports_blocked)
        timer_arm(scheduler->timers, &scheduler->monitor, now + REPORT_INTERVAL);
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
    list_for_each (worker, &scheduler->workers, struct worker, link)
        if (is_overdue(worker, now) && !worker->is_blocked && count < STUCK_WORKER_LIMIT)
            ids[count++] = relaxed_load(&worker->task_id);
    return count;
}
