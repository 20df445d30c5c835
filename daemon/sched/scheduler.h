/* The thread pool. Its one invariant: a task is submitted by whoever marked it scheduled, so it is queued or
 * running in one place at a time.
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
    POOL_SIGNAL = SIGURG,  /* sent to a worker whose slice is over, again and again until it yields */
    POOL_STUCK_LIMIT = 128 /* stuck or blocked workers that do not count against the maximum */
};

/* Queues, most urgent first. */
enum lane { LANE_WOKEN, LANE_NEW, LANE_BUSY, LANE_COUNT };

struct task {
    struct task *next;
    void (*run)(struct task *task);
    uint64_t id;
    bool is_errand;
    bool is_interruptible; /* any other is never sent POOL_SIGNAL, which would cut its system calls short */
    uint8_t lane;
};

struct task_queue {
    struct task *first, *last;
    unsigned ticks_waited;
};

struct pool {
    struct lock lock;
    struct task_queue lanes[LANE_COUNT], errands;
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
    struct alarms *alarms;
    struct alarm tick;
    int errand_descriptor; /* readable when errands wait for the loop */
    /* Called on the loop, now and then, for a task that has ignored the end of its slice. The duration is 0
     * if it had said that it would block. */
    void (*on_stuck)(struct pool *pool, uint64_t task_id, uint64_t duration);
    /* Optional. Called on the loop at each tick, with no lock held. */
    void (*on_tick)(void *context);
    void *tick_context;
};

/* False if there is no descriptor to be had, with errno set. */
bool pool_init(struct pool *pool, struct alarms *alarms, unsigned max_workers);

/* From any thread. A worker retires when it has been idle for `idle_limit`, or is one too many and has ended
 * its slice. `turn_limit`, or 0, is how long a turn may last before its task or on_stuck must notice. */
void pool_configure(struct pool *pool, unsigned max_workers, uint64_t idle_limit, uint64_t turn_limit);

/* Lets the workers run what is queued, and retire. False if some have not by the deadline; it may be called
 * again, and the tick should be rung in between. */
bool pool_stop(struct pool *pool, uint64_t deadline);

/* For a process that exits though workers remain. It keeps the lock, so that none ends with nobody to join
 * it. */
void pool_abandon(struct pool *pool);
void pool_deinit(struct pool *pool);

/* From any thread, for a task that has become ready. */
void pool_submit(struct pool *pool, struct task *task, enum lane lane);

/* From a task's own `run`: it has more to do, after the others. */
void pool_requeue(struct pool *pool, struct task *task);

/* From a running task: whether it should give up its worker. */
bool pool_slice_is_over(void);

/* From a running task that holds no lock: until its turn ends, its worker does not count against the
 * maximum, and keeps no tick going. Its slice is over, and what it makes ready does not wait for it. */
void pool_expect_block(void);

/* For a task that is only worth a worker who has nothing else to do. False, and not submitted, if there is
 * none. The task keeps asking pool_can_spare_worker, and runs what it makes ready by pool_run_woken. */
bool pool_offer(struct pool *pool, struct task *task);
bool pool_can_spare_worker(void);
void pool_run_woken(void);

/* The loop brackets each callback with these, so that it runs the errands that it makes ready. */
void pool_enter_loop(void);
void pool_leave_loop(struct pool *pool);

/* On the loop, when `errand_descriptor` is readable. */
void pool_collect_errands(struct pool *pool);

/* Stores the ids of the tasks on stuck workers, and returns how many. */
size_t pool_stuck_tasks(struct pool *pool, uint64_t ids[static POOL_STUCK_LIMIT]);
