/* The scheduler: a pool of *worker* threads that run tasks.
 *
 * A *task* is something that can be run, such as an actor. A *turn* is one call of its `run` function. Only
 * the thread that marked a task as scheduled submits it, so a task is never queued or running in two places.
 *
 * Waking a thread costs far more than handling a message, so a task stays with the thread that made it ready.
 * A task that a worker submits goes into that worker's *run-next slot*, and runs there when the current turn
 * ends. If the slot was full, the older task moves to the *run queues*, which all workers share. A *slice* is
 * a worker's time on one task from the run queues, and on those that follow it through the run-next slot.
 *
 * An *inline task*, such as a client's connection, never blocks and runs no user's code. So the thread that
 * submits it also runs it: a worker after the current turn, or the event loop after the current callback. The
 * delay lets a connection write many messages at once. Any other thread hands the task to the event loop.
 *
 * A turn may wake thousands of tasks. All but the first few go to the *bulk queue*, even inline ones. If the
 * waking task has more to do, it goes behind them, so that it cannot make work faster than they do it. An
 * inline task's turn is short, so it queues them only when it ends, and each finds all that it was sent.
 *
 * The *monitor* is a timer on the event loop, which checks the workers every millisecond while any is busy.
 * It takes the run-next slot and the inline tasks away from a worker whose turn is long. It ends a slice that
 * has lasted too long, or that keeps other tasks waiting. If a task then ignores the end of its slice, its
 * worker is *stuck*, and no longer counts against `max_workers`, so that another can start. */
#pragma once

#include "daemon/sched/bulk_queue.h"
#include "daemon/sched/timer.h"
#include "daemon/sched/turn.h"
#include "proto/list.h"

#include <pthread.h>
#include <signal.h>

enum {
    DEFAULT_WORKER_IDLE_MS = 5000,
    PREEMPT_SIGNAL = SIGURG, /* sent to a worker whose slice is over, at each check until its task yields */
    STUCK_WORKER_LIMIT = 128 /* how many stuck or blocked workers may be replaced */
};

struct scheduler {
    struct lock lock;
    struct task_queue run_queues[RUN_QUEUE_BULK]; /* all but that one */
    struct bulk_queue bulk;
    struct task_queue inline_tasks; /* those that wait for the event loop */
    struct list workers, idle;      /* the idle worker that ran last is first, so that the others time out */
    unsigned worker_count, stuck_count, max_workers;
    unsigned bulk_places;  /* the workers that have `holds_bulk_place` (worker.h) */
    size_t queued, waking; /* tasks in the run queues, and workers that were woken or started to take them */
    uint64_t longest_slice, idle_limit;
    bool is_monitoring, stopping;
    bool reports_blocked;      /* on_stuck is also called for tasks that called scheduler_expect_block */
    atomic_bool lacks_workers; /* `queued` exceeds `waking`; this is a hint, for use without the lock */
    pthread_t last_exited;     /* if `has_exited`: the one worker thread that has not been joined yet */
    bool has_exited;
    struct condition all_exited;
    struct timer_queue *timers;
    struct timer monitor;
    int inline_task_descriptor; /* an eventfd, readable while `inline_tasks` is not empty */
    /* The monitor calls these with no lock held. It calls on_stuck repeatedly for a stuck task, with the age
     * of its slice, or with 0 if the task called scheduler_expect_block. */
    void (*on_stuck)(struct scheduler *scheduler, uint64_t task_id, uint64_t duration);
    void (*on_monitor)(void *context); /* optional; called after every check */
    void *monitor_context;
};

/* Returns false, with errno set, if it cannot make a descriptor. */
bool scheduler_init(struct scheduler *scheduler, struct timer_queue *timers, unsigned max_workers);
void scheduler_deinit(struct scheduler *scheduler);

/* Any thread may call this. A worker exits after `idle_limit` without work, or at the end of its slice if
 * there are too many workers. If `turn_limit` is not 0, a slice ends within half of that time, and on_stuck
 * hears of blocked tasks too, so that the caller can enforce such a limit. Times are in nanoseconds. */
void scheduler_configure(struct scheduler *scheduler, unsigned max_workers, uint64_t idle_limit,
                         uint64_t turn_limit);

/* Lets the workers run what is queued, and waits for them to exit. Returns false if some remain at the
 * deadline. The caller may then run the timers that are due, so that the monitor runs, and call it again. */
bool scheduler_stop(struct scheduler *scheduler, uint64_t deadline);

/* Call this before the process exits while workers remain. It keeps the lock for good, so that no worker can
 * end with nobody left to join it. */
void scheduler_abandon(struct scheduler *scheduler);

/* Submits a task that has become ready. Any thread may call it. */
void scheduler_submit(struct scheduler *scheduler, struct task *task, enum run_queue run_queue);

/* Submits a task to the bulk queue, behind the tasks that `waker_id` has woken. Any thread may call it. */
void scheduler_submit_bulk(struct scheduler *scheduler, struct task *task, uint64_t waker_id);

/* Submits a task, such as a poller, that should only use a worker that has nothing else to do. Returns false
 * if there is no such worker. The task must return once scheduler_is_otherwise_idle is false. Until then it
 * calls scheduler_run_next to run the tasks that it has submitted. */
bool scheduler_submit_if_idle(struct scheduler *scheduler, struct task *task);
bool scheduler_is_otherwise_idle(void);
void scheduler_run_next(void);

/* A running task that has more to do calls this and returns. It gets another turn after the waiting tasks. */
void scheduler_requeue(struct scheduler *scheduler, struct task *task);

/* Whether the running task should end its turn, to give up its worker. */
bool scheduler_slice_is_over(void);

/* A running task that holds no lock calls this before it blocks. That ends the slice. For the rest of the
 * turn the worker counts as stuck, keeps no task for itself, and does not keep the monitor running. */
void scheduler_expect_block(void);

/* The event loop calls these around each callback. Leaving runs the inline tasks that were submitted. So
 * may any other thread that is not a worker, around code that does not block. */
void scheduler_enter_loop(void);
void scheduler_leave_loop(struct scheduler *scheduler);

/* The event loop calls this between those two, when `inline_task_descriptor` is readable. */
void scheduler_collect_inline_tasks(struct scheduler *scheduler);

/* Stores the ids of the stuck tasks that did not call scheduler_expect_block, and returns how many. */
size_t scheduler_stuck_tasks(struct scheduler *scheduler, uint64_t ids[static STUCK_WORKER_LIMIT]);
