#include "daemon/queue/waiters.h"

#include "daemon/queue/job.h"
#include "daemon/queue/job_record.h"

#include <inttypes.h>
#include <stdlib.h>

enum { SWEEP_SLACK = 64 };

struct waiter {
    struct table_entry entry;
    uint64_t job_id;
    struct request *request; /* retained */
};

static void remove_waiter(struct queue *queue, struct waiter *waiter) {
    table_remove(&queue->waiters, &waiter->entry);
    request_release(waiter->request);
    free(waiter);
}

/* Nothing tells the disk thread of a request that times out, or whose owner goes. So such waiters are dropped
 * whenever the table has doubled. */
static void drop_ended(struct queue *queue) {
    for (struct table_entry *entry = table_seek(&queue->waiters, 0), *next; entry; entry = next) {
        next = table_next(&queue->waiters, entry);
        struct waiter *waiter = container_of(entry, struct waiter, entry);
        if (request_has_ended(waiter->request))
            remove_waiter(queue, waiter);
    }
    queue->waiters_after_sweep = queue->waiters.count;
}

/* While the daemon stops, only a job that is running can still end. Ends the request for any other job, and
 * then returns true. */
static bool refuse_if_stopping(struct queue *queue, uint64_t id, struct request *request) {
    if (!broker_is_stopping(queue->hub.actor.broker))
        return false;
    lock_acquire(queue_lock(queue));
    const struct job *job = job_find(queue, id);
    bool is_running = job && job->state != JOB_IN_WINDOW;
    lock_release(queue_lock(queue));
    if (is_running)
        return false;
    struct fault fault;
    fault_format(&fault, ISO_E_CLOSED,
                 "the daemon is stopping; job %" PRIu64 " is stored, and runs once it has restarted", id);
    request_end_with_fault(request, &fault);
    return true;
}

/* If the batch has changed the queue, this runs again at its end, after the waiters for the jobs that the
 * batch has ended have had their answers. */
static void finish_review(struct disk_task *task, struct database *database, const struct fault *failure) {
    (void)database, (void)failure;
    struct queue *queue = container_of(task, struct queue, review_task.task);
    if (queue->is_in_batch) {
        disk_add_follow_up(queue_disk(queue), task);
        return;
    }
    lock_acquire(queue_lock(queue));
    queue->review_task.is_submitted = false;
    lock_release(queue_lock(queue));
    for (struct table_entry *entry = table_seek(&queue->waiters, 0); entry;
         entry = table_next(&queue->waiters, entry)) {
        struct waiter *waiter = container_of(entry, struct waiter, entry);
        refuse_if_stopping(queue, waiter->job_id, waiter->request);
    }
    drop_ended(queue);
    queue_release(queue);
}

void waiters_init(struct queue *queue) {
    queue->review_task.task = (struct disk_task){.finish = finish_review, .needs_no_database = true};
}

void waiters_review(struct queue *queue) {
    if (broker_is_stopping(queue->hub.actor.broker))
        queue_submit(queue, &queue->review_task);
}

static void add_waiter(struct queue *queue, uint64_t id, struct request *request) {
    if (refuse_if_stopping(queue, id, request))
        return;
    if (queue->waiters.count > 2 * queue->waiters_after_sweep + SWEEP_SLACK)
        drop_ended(queue);
    struct waiter *waiter = malloc(sizeof *waiter);
    if (!waiter) {
        request_end(request, ISO_E_LIMIT, NULL, NULL);
        return;
    }
    waiter->job_id = id;
    waiter->request = request_retain(request);
    table_add(&queue->waiters, &waiter->entry, hash_id(id));
}

static void describe_now(struct queue *queue, uint64_t id, struct request *request,
                         struct database *database) {
    scoped_buffer description = {0};
    struct fault fault;
    if (request_has_ended(request))
        return;
    if (job_record_describe(database, queue, id, &description, &fault))
        request_end_with_fault(request, &fault);
    else
        request_end_with_copy(request, value_of_buffer(&description));
}

void waiters_describe(struct queue *queue, uint64_t id, bool waits, struct request *request,
                      struct database *database) {
    struct job_record job;
    if (waits && job_record_find(database, queue, id, &job) && job.stored.place <= PLACE_DELAYED)
        add_waiter(queue, id, request);
    else
        describe_now(queue, id, request, database);
}

bool waiters_exist(struct queue *queue, uint64_t id) {
    return table_find(&queue->waiters, hash_id(id));
}

void waiters_answer(struct queue *queue, uint64_t id, struct database *database) {
    for (struct waiter *waiter; (waiter = table_get(&queue->waiters, hash_id(id), struct waiter, entry));) {
        describe_now(queue, id, waiter->request, database);
        remove_waiter(queue, waiter);
    }
}

void waiters_refuse_all(struct queue *queue, const struct fault *fault) {
    for (struct table_entry *entry; (entry = table_seek(&queue->waiters, 0));) {
        struct waiter *waiter = container_of(entry, struct waiter, entry);
        request_end_with_fault(waiter->request, fault);
        remove_waiter(queue, waiter);
    }
}
