#include "daemon/queue/queue.h"

#include <sys/param.h>

struct queue_stats queue_read_stats(struct queue *queue) {
    assert(registry_is_held(queue->hub.actor.broker));
    lock_scope(queue_lock(queue));
    const struct queue_summary *summary = &queue->summary;
    uint64_t now = unix_milliseconds(), running = MIN(queue->running_count, summary->pending);
    return (struct queue_stats){.totals = queue->totals,
                                .settings = queue->settings,
                                .waiting = summary->pending - running,
                                .running = running,
                                .failed = summary->failed,
                                .bytes = summary->bytes,
                                .kept_bytes = summary->kept_bytes,
                                .workers = queue->hub.members_by_port.count,
                                .oldest_ms = summary->pending ? now - MIN(now, summary->oldest_created) : 0};
}

void queue_submit(struct queue *queue, struct queue_task *task) {
    assert(lock_is_held(queue_lock(queue)));
    if (task->is_submitted || queue->is_closed)
        return;
    task->is_submitted = true;
    disk_submit(queue_disk(queue_retain(queue)), &task->task);
}

void queue_arm_timer(struct queue *queue, uint64_t time) {
    assert(lock_is_held(queue_lock(queue)));
    if (time >= queue->timer_due || queue->is_closed)
        return;
    queue->timer_due = time;
    timer_arm(&queue->hub.actor.broker->timers, &queue->timer, time);
}

/* If the database is damaged, trying again is of no use. */
void queue_pause(struct queue *queue) {
    queue->paused_until = disk_is_damaged(queue_disk(queue)) ? NEVER : clock_now() + SECOND;
    queue_arm_timer(queue, queue->paused_until);
}
