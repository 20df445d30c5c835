#include "daemon/queue/waiters.h"

#include "daemon/queue/failure.h"
#include "daemon/queue/job.h"
#include "daemon/queue/job_record.h"

#include <inttypes.h>
#include <stdlib.h>

/* A job that has at least one waiter. It is under the table's `waiters_lock`. */
struct awaited_job {
    struct table_entry entry;
    struct list link;     /* in its queue's `awaited_jobs` */
    struct list requests; /* they are not retained, since each leaves before it is finished */
    uint64_t id;
};

static struct awaited_job *find(struct queue_table *table, uint64_t id) {
    assert(lock_is_held(&table->waiters_lock));
    return table_get(&table->awaited_jobs, hash_id(id), struct awaited_job, entry);
}

static void remove_waiter(struct queue_table *table, struct request *request) {
    struct list *rest = request->link.next;
    list_remove(&request->link);
    if (!list_is_empty(rest))
        return;
    struct awaited_job *job = container_of(rest, struct awaited_job, requests);
    table_remove(&table->awaited_jobs, &job->entry);
    list_remove(&job->link);
    free(job);
}

/* Clearing `on_finish` keeps the disk thread from adding the request later. */
static void stop_waiting(struct request *request) {
    struct queue_table *table = request->owner->broker->queues;
    lock_scope(&table->waiters_lock);
    request->on_finish = NULL;
    if (!list_is_empty(&request->link))
        remove_waiter(table, request);
}

void waiters_prepare(struct request *request) {
    request->on_finish = stop_waiting;
}

/* Returns false if out of memory. */
static bool add_waiter(struct queue *queue, uint64_t id, struct request *request) {
    struct queue_table *table = queue->table;
    lock_scope(&table->waiters_lock);
    if (!request->on_finish)
        return true;
    struct awaited_job *job = find(table, id);
    if (!job) {
        if (!(job = malloc(sizeof *job)))
            return false;
        job->id = id;
        list_init(&job->requests);
        list_append(&queue->awaited_jobs, &job->link);
        table_add(&table->awaited_jobs, &job->entry, hash_id(id));
    }
    list_append(&job->requests, &request->link);
    return true;
}

/* Removes the job's first waiter, and returns it retained. Returns NULL if there is none. */
static struct request *take_waiter(struct queue_table *table, uint64_t id) {
    lock_scope(&table->waiters_lock);
    struct awaited_job *job = find(table, id);
    if (!job)
        return NULL;
    struct request *request = container_of(job->requests.next, struct request, link);
    remove_waiter(table, request);
    return request_retain(request);
}

bool waiters_exist(struct queue *queue, uint64_t id) {
    lock_scope(&queue->table->waiters_lock);
    return find(queue->table, id);
}

/* Refusing */

/* While the daemon stops, only a job that is running can still end. Returns an error for any other job. */
static int check_can_end(struct queue *queue, uint64_t id, struct fault *fault) {
    if (!broker_is_stopping(queue->hub.actor.broker) || job_is_running(queue, id))
        return 0;
    return fault_set(fault, ISO_E_CLOSED,
                     "the daemon is stopping; job %" PRIu64 " is stored, and runs once it has restarted", id);
}

/* Moves the first job of `unvisited` back to its queue, and returns its id, or 0 if there is none. */
static uint64_t visit_next(struct queue *queue, struct list *unvisited) {
    lock_scope(&queue->table->waiters_lock);
    struct awaited_job *job = list_first(unvisited, struct awaited_job, link);
    if (!job)
        return 0;
    list_move(&queue->awaited_jobs, &job->link);
    return job->id;
}

/* If `cause` is NULL, this refuses only the waiters for the jobs that cannot end. */
static void refuse(struct queue *queue, const struct fault *cause) {
    DEFINE_LIST(unvisited);
    lock_acquire(&queue->table->waiters_lock);
    list_move_all(&unvisited, &queue->awaited_jobs);
    lock_release(&queue->table->waiters_lock);
    for (uint64_t id; (id = visit_next(queue, &unvisited));) {
        struct fault fault;
        if (!cause && !check_can_end(queue, id, &fault))
            continue;
        for (struct request *request; (request = take_waiter(queue->table, id)); request_release(request))
            failure_end_request(request, cause ? cause : &fault);
    }
}

void waiters_refuse_all(struct queue *queue, const struct fault *fault) {
    refuse(queue, fault);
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
    refuse(queue, NULL);
    queue_release(queue);
}

void waiters_init(struct queue *queue) {
    list_init(&queue->awaited_jobs);
    queue->review_task.task = (struct disk_task){.finish = finish_review, .needs_no_database = true};
}

void waiters_review(struct queue *queue) {
    if (broker_is_stopping(queue->hub.actor.broker))
        queue_submit(queue, &queue->review_task);
}

/* Answering */

static void describe_now(struct queue *queue, uint64_t id, struct request *request,
                         struct database *database) {
    scoped_buffer description = {0};
    struct fault fault;
    if (request_has_ended(request))
        return;
    if (job_record_describe(database, queue, id, &description, &fault))
        failure_end_request(request, &fault);
    else
        request_end_with_copy(request, value_of_buffer(&description));
}

void waiters_describe(struct queue *queue, uint64_t id, bool waits, struct request *request,
                      struct database *database) {
    struct job_record job;
    struct fault fault;
    if (!waits || !job_record_find(database, queue, id, &job) || job.stored.place > PLACE_DELAYED)
        describe_now(queue, id, request, database);
    else if (check_can_end(queue, id, &fault))
        failure_end_request(request, &fault);
    else if (!add_waiter(queue, id, request))
        request_end(request, ISO_E_LIMIT, NULL, NULL);
}

void waiters_answer(struct queue *queue, uint64_t id, struct database *database) {
    for (struct request *request; (request = take_waiter(queue->table, id)); request_release(request))
        describe_now(queue, id, request, database);
}
