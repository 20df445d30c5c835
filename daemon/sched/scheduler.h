/* The thread scheduler. Its one invariant: a task is submitted by whoever marked it scheduled, so it is
 * queued or running in one place at a time.
 *
 * Waking a thread costs far more than handling a message, so a task stays with the thread that made it
 * ready. A worker runs the last isolate that it woke as soon as its present turn ends. An errand, which is a
 * task that never blocks or runs a user's code, is run by any thread, the loop included, once that thread is
 * through with what it was doing; so writes are batched. While any worker is busy, a tick on the loop takes
 * such tasks over from workers that are slow to get to them, ends time slices, and replaces stuck workers. */
#pragma once

#include "daemon/sched/timer.h"
#include "proto/list.h"

#include <pthread.h>
#include <signal.h>

enum {
    DEFAULT_WORKER_IDLE_MS = 5000,
    PREEMPT_SIGNAL = SIGURG, /* sent to a worker whose slice is over, again and again until it yields */
    STUCK_WORKER_LIMIT = 128 /* stuck or blocked workers that do not count against the maximum */
};

/* Queues, most urgent first. */
enum run_queue { RUN_QUEUE_WOKEN, RUN_QUEUE_NEW, RUN_QUEUE_BUSY, RUN_QUEUE_COUNT };

struct task {
    struct task *next;
    void (*run)(struct task *task);
    uint64_t id;
    bool is_inline;
    bool
        is_interruptible; /* any other is never sent PREEMPT_SIGNAL, which would cut its system calls short */
    uint8_t lane;
};

struct task_queue {
    struct task *first, *last;
    unsigned ticks_waited;
};

struct scheduler {
    struct lock lock;
    struct task_queue lanes[RUN_QUEUE_COUNT], inline_tasks;
    struct list workers, idle; /* idle: the most recently used first, so that the others retire */
    unsigned worker_count, stuck_count, max_workers;
    size_t queued, waking; /* tasks in the lanes, and workers on their way to them */
    uint64_t longest_slice, idle_limit;
    bool ticking, stopping;
    bool reports_blocked;        /* on_stuck wants to hear of blocked tasks too */
    atomic_bool is_short_handed; /* tasks wait that no worker is on its way to; a hint without the lock */
    pthread_t last_retired;
    bool has_retired;
    struct condition all_retired;
    struct timer_queue *timers;
    struct timer tick;
    int inline_task_descriptor; /* readable when errands wait for the loop */
    /* Called on the loop, now and then, for a task that has ignored the end of its slice. The duration is 0
     * if it had said that it would block. */
    void (*on_stuck)(struct scheduler *scheduler, uint64_t task_id, uint64_t duration);
    /* Optional. Called on the loop at each tick, with no lock held. */
    void (*on_monitor)(void *context);
    void *monitor_context;
};

/* False if there is no descriptor to be had, with errno set. */
bool scheduler_init(struct scheduler *scheduler, struct timer_queue *timers, unsigned max_workers);

/* From any thread. A worker retires when it has been idle for `idle_limit`, or is one too many and has ended
 * its slice. `turn_limit`, or 0, is how long a turn may last before its task or on_stuck must notice. */
void scheduler_configure(struct scheduler *scheduler, unsigned max_workers, uint64_t idle_limit,
                         uint64_t turn_limit);

/* Lets the workers run what is queued, and retire. False if some have not by the deadline; it may be called
 * again, and the tick should be rung in between. */
bool scheduler_stop(struct scheduler *scheduler, uint64_t deadline);

/* For a process that exits though workers remain. It keeps the lock, so that none ends with nobody to join
 * it. */
void scheduler_abandon(struct scheduler *scheduler);
void scheduler_deinit(struct scheduler *scheduler);

/* From any thread, for a task that has become ready. */
void scheduler_submit(struct scheduler *scheduler, struct task *task, enum run_queue lane);

/* From a task's own `run`: it has more to do, after the others. */
void scheduler_requeue(struct scheduler *scheduler, struct task *task);

/* From a running task: whether it should give up its worker. */
bool scheduler_slice_is_over(void);

/* From a running task that holds no lock: until its turn ends, its worker does not count against the
 * maximum, and keeps no tick going. Its slice is over, and what it makes ready does not wait for it. */
void scheduler_expect_block(void);

/* For a task that is only worth a worker who has nothing else to do. False, and not submitted, if there is
 * none. The task keeps asking scheduler_is_otherwise_idle, and runs what it makes ready by
 * scheduler_run_next.
 */
bool scheduler_submit_if_idle(struct scheduler *scheduler, struct task *task);
bool scheduler_is_otherwise_idle(void);
void scheduler_run_next(void);

/* The loop brackets each callback with these, so that it runs the errands that it makes ready. */
void scheduler_enter_loop(void);
void scheduler_leave_loop(struct scheduler *scheduler);

/* On the loop, when `inline_task_descriptor` is readable. */
void scheduler_collect_inline_tasks(struct scheduler *scheduler);

/* Stores the ids of the tasks on stuck workers, and returns how many. */
size_t scheduler_stuck_tasks(struct scheduler *scheduler, uint64_t ids[static STUCK_WORKER_LIMIT]);
