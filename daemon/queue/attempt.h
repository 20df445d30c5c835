/* An attempt at a job: from its dispatch to a worker, until its outcome is on the disk. The attempt ends in
 * memory at once, so the worker gets its next job while the outcome is being committed. */
#pragma once

#include "daemon/queue/job.h"

/* The queue's operation `take_result`. */
void attempt_take_result(struct request *call, int error, struct message *value, char *text);

/* A worker's reply to a job, which is to commit together with a disk task. */
struct job_completion {
    struct list link;
    struct request *call;
    struct value result;
};

/* For the callee's runner, with no actor's lock held: completes one or more jobs, and submits `task` in the
 * same batch. If any of the attempts is over already, or any result is too large, it submits nothing and
 * returns false. The other jobs then go back to their queues, which costs them no attempt. Either way the
 * callee must still answer the calls, which then has no effect.
 *
 * The jobs also go back if that batch fails, or if the disk thread finds `*is_discarded` true. The flag must
 * be valid until `task` has finished. */
bool jobs_complete_with(struct list *completions, struct disk_task *task, const bool *is_discarded);

/* The rest need the queue's lock. */

/* The job has been forwarded to a worker. */
void attempt_begin(struct job *job);

/* Fails the job for good, without running it. */
void attempt_fail_damaged(struct job *job);

/* Fails the attempts that have run for the queue's `timeout`, and arms the timer for the next. */
void attempts_expire(struct queue *queue, uint64_t now);

/* Submits the outcomes whose commits have failed once more. */
void attempts_save_again(struct queue *queue);

/* The queue is closing. Forgets all its jobs but those whose outcomes are with the disk thread. */
void attempts_abandon(struct queue *queue);
