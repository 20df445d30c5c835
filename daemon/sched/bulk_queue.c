#include "daemon/sched/bulk_queue.h"

#include <assert.h>

enum { CHECKS_BEFORE_GOING_FIRST = 2 };

void bulk_queue_append(struct bulk_queue *queue, struct task *task) {
    task_queue_append(&queue->lanes[task->lane], task);
    queue->count++;
}

struct task *bulk_queue_take(struct bulk_queue *queue) {
    assert(queue->count);
    struct task_queue *lane;
    do {
        lane = &queue->lanes[queue->next_lane];
        queue->next_lane = (queue->next_lane + 1) % BULK_LANES;
    } while (!lane->first);
    struct task *task = lane->first;
    lane->first = task->next;
    queue->count--;
    queue->was_served = true;
    return task;
}

void bulk_queue_check(struct bulk_queue *queue, bool is_being_served) {
    if (is_being_served || queue->was_served || !queue->count)
        queue->checks_unserved = 0;
    else if (queue->checks_unserved < CHECKS_BEFORE_GOING_FIRST)
        queue->checks_unserved++;
    queue->was_served = false;
    queue->goes_first = queue->checks_unserved == CHECKS_BEFORE_GOING_FIRST;
}
