/* What the scheduler's three parts share: the queues (scheduler.c), the workers and the monitor. */
#pragma once

#include "daemon/sched/scheduler.h"

struct worker {
    /* The worker and the monitor share these without the lock. */
    _Alignas(64) _Atomic(struct task *) run_next;
    _Atomic(struct task *) inline_tasks; /* a stack */
    _Atomic uint64_t turn_count, task_id;
    atomic_bool slice_is_over;
    atomic_bool turn_is_long; /* two of the monitor's checks have seen the current turn */
    struct task *requeued;    /* only for the worker: a task to queue once its `run` has returned */

    /* Under the scheduler's lock. */
    struct scheduler *scheduler;
    pthread_t thread;
    struct condition wake;
    struct list link, idle_link;
    bool is_busy, is_stuck;
    bool serves_bulk; /* its slice began with a task from the bulk queue */
    /* At most `max_workers` interruptible tasks from the bulk queue run at once, even if they are stuck.
     * Their turns are long only because of their input, such as a large post that each has to decode. To
     * start more of them would multiply their memory, and leave the processors no time for others. */
    bool holds_bulk_place;
    bool is_blocked; /* stuck because of scheduler_expect_block; only the worker writes it */
    uint8_t checks_while_blocked;
    bool is_interruptible, was_signalled;
    uint64_t slice_began, slice_ended; /* when the monitor first saw the slice, and ended it; 0 until then */
    uint64_t seen_turn_count, last_reported; /* at the last check, and the time of the last on_stuck */
};

/* NULL on any thread but a worker. */
extern _Thread_local struct worker *this_worker;

/* These need the scheduler's lock. */
void scheduler_enqueue(struct scheduler *scheduler, struct task *task);
struct task *scheduler_dequeue(struct scheduler *scheduler);
void scheduler_find_workers(struct scheduler *scheduler); /* wakes or starts one for each queued task */
void monitor_start(struct scheduler *scheduler);
bool worker_start(struct scheduler *scheduler);
void worker_mark_stuck(struct worker *worker);       /* does nothing at STUCK_WORKER_LIMIT */
void worker_leave_bulk_place(struct worker *worker); /* does nothing unless it holds one */
void worker_queue_run_next(struct worker *worker); /* moves the task in its slot, if any, to the run queues */

void monitor_check(struct timer *timer, uint64_t now);

/* Runs the inline tasks on `stack`, and those that they add to it. */
void scheduler_run_inline_tasks(struct scheduler *scheduler, _Atomic(struct task *) *stack);

/* For the event loop: takes a list of inline tasks, which scheduler_leave_loop will run. */
void scheduler_adopt_inline_tasks(struct task *tasks);

/* Runs one turn of the task on this thread. */
void scheduler_run_turn(struct scheduler *scheduler, struct task *task);
