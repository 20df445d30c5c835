/* The inside of the scheduler, shared by its three parts: the queues, the workers and the tick. */
#pragma once

#include "daemon/sched/scheduler.h"

#define TICK_INTERVAL MILLISECOND

struct worker {
    /* The worker writes these as it goes, and the tick reads them, or takes the tasks away. */
    _Alignas(64) _Atomic(struct task *) next; /* the last isolate that it woke */
    _Atomic(struct task *) inline_tasks;      /* a stack */
    _Atomic uint64_t turns, task_id;
    atomic_bool slice_is_over;
    atomic_bool turn_is_long; /* the tick has seen this turn twice */
    struct task *again;       /* the worker's own: a task to queue once its turn has returned */

    /* Under the scheduler's lock. A slice is one task from the queues, and those that follow through `next`.
     */
    struct scheduler *scheduler;
    pthread_t thread;
    struct condition wake;
    struct list link, idle_link;
    bool is_busy, is_stuck;
    bool is_blocked; /* stuck by its own word, which is no fault; only the worker writes it */
    uint8_t ticks_blocked;
    bool is_interruptible, was_signalled;
    uint64_t slice_began, over_since; /* as the tick saw them; 0 until it has */
    uint64_t seen_turns, last_reported;
};

/* NULL on any thread but a worker. */
extern _Thread_local struct worker *this_worker;

/* All with the scheduler's lock held. */
void scheduler_enqueue(struct scheduler *scheduler, struct task *task);
struct task *scheduler_dequeue(struct scheduler *scheduler);
void scheduler_dispatch(struct scheduler *scheduler); /* finds workers for what is queued */
void scheduler_start_ticking(struct scheduler *scheduler);
bool worker_start(struct scheduler *scheduler);
void worker_replace(struct worker *worker); /* stops counting it, unless too many are stuck */

void scheduler_tick(struct timer *timer, uint64_t now);

/* Runs the errands on `stack`, and those that they add to it. */
void scheduler_run_inline_tasks(struct scheduler *scheduler, _Atomic(struct task *) *stack);

/* On the loop: takes over a worker's errands. */
void scheduler_adopt_inline_tasks(struct task *errands);
