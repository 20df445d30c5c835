/* The requests that wait for jobs to end. The disk thread adds and answers them. One that times out, or whose
 * owner goes, removes itself. */
#pragma once

#include "daemon/delivery/request.h"
#include "daemon/queue/queue.h"

void waiters_init(struct queue *queue);

/* For the owner's runner, before the disk thread gets a request that may have to wait for a job. */
void waiters_prepare(struct request *request);

/* With the queue's lock held, after a job has stopped running without having ended. If the daemon is
 * stopping, this has the disk thread tell those who wait for jobs that are not running. */
void waiters_review(struct queue *queue);

/* The rest are for the disk thread, with no lock held. */

/* Ends the request with the job's description, or with an error. With `waits`, that is once the job has
 * ended. The caller keeps its own reference to the request. */
void waiters_describe(struct queue *queue, uint64_t id, bool waits, struct request *request,
                      struct database *database);

bool waiters_exist(struct queue *queue, uint64_t id);

/* The job has ended or has been deleted, and that is committed. */
void waiters_answer(struct queue *queue, uint64_t id, struct database *database);

/* Ends all the queue's waiters with this error. */
void waiters_refuse_all(struct queue *queue, const struct fault *fault);
