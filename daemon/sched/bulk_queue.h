/* The run queue for tasks that were woken in bulk, such as the subscribers of a wide topic. In an ordinary
 * run queue, any task that woke after them would have to wait for them all.
 *
 * It is the least urgent queue. But when the monitor finds twice in a row that no worker has served it, it
 * goes first until the monitor's next check. So it gets a share of the time however short its tasks are, and
 * leaves a share however long they are.
 *
 * It has several *lanes*, which take turns. The id of the waking task chooses the lane, so that a task that
 * wakes a hundred others seldom waits behind one that has woken a hundred thousand.
 *
 * The scheduler's lock guards it. A zeroed queue is empty. */
#pragma once

#include "daemon/sched/task.h"

enum { BULK_LANES = 16 };

struct bulk_queue {
    struct task_queue lanes[BULK_LANES];
    size_t count;
    uint8_t next_lane, checks_unserved;
    bool was_served; /* a task has been taken since the last check */
    bool goes_first;
};

/* Marks the task for the lane of this waker. It needs no lock. */
static inline void bulk_queue_assign(struct task *task, uint64_t waker_id) {
    task->run_queue = RUN_QUEUE_BULK;
    task->lane = (uint8_t)(waker_id % BULK_LANES);
}

void bulk_queue_append(struct bulk_queue *queue, struct task *task);

/* The queue must not be empty. */
struct task *bulk_queue_take(struct bulk_queue *queue);

/* For each check of the monitor. `is_being_served` says that a worker is running a task from this queue. */
void bulk_queue_check(struct bulk_queue *queue, bool is_being_served);
