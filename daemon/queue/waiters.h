/* The requests that wait for jobs to end. Everything here is for the disk thread, with no lock held. */
#pragma once

#include "daemon/delivery/request.h"
#include "daemon/queue/queue.h"

/* Ends the request with the job's description, or with an error. With `waits`, that is once the job has
 * ended. The caller keeps its own reference to the request. */
void waiters_describe(struct queue *queue, uint64_t id, bool waits, struct request *request,
                      struct database *database);

bool waiters_exist(struct queue *queue, uint64_t id);

/* The job has ended or has been deleted, and that is committed. */
void waiters_answer(struct queue *queue, uint64_t id, struct database *database);

/* Ends all the queue's waiters with this error. */
void waiters_refuse_all(struct queue *queue, const struct fault *fault);
