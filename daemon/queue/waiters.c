#include "daemon/queue/waiters.h"

#include "daemon/queue/job_record.h"

#include <stdlib.h>

enum { SWEEP_SLACK = 64 };

struct waiter {
    struct table_entry entry;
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

static void add_waiter(struct queue *queue, uint64_t id, struct request *request) {
    if (queue->waiters.count > 2 * queue->waiters_after_sweep + SWEEP_SLACK)
        drop_ended(queue);
    struct waiter *waiter = malloc(sizeof *waiter);
    if (!waiter) {
        request_end(request, ISO_E_LIMIT, NULL, NULL);
        return;
    }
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
