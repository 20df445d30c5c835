/* An attempt at a job: from its dispatch to a worker, until its outcome is on the disk. The attempt ends in
 * memory at once, so the worker gets its next job while the outcome is being committed. */
#pragma once

#include "daemon/queue/job.h"

/* The queue's operation `take_result`. */
void attempt_take_result(struct request *call, int error, struct message *value, char *text);

/* For the callee's runner, with no lock held: completes the job of `call`, and submits `tasks` in the same
 * batch. Returns false, and leaves `tasks`, if the attempt has ended already or the result is too large.
 * Either way the callee must still answer the call, which then has no effect.
 *
 * If that batch fails, or if the disk thread finds `*is_discarded` true, the job is not completed. It goes
 * back to its queue, at no cost. The flag must be valid until `tasks` have finished. */
bool job_complete_with(struct request *call, struct value result, struct list *tasks,
                       const bool *is_discarded);

/* For completing several jobs at once. This does what job_complete_with does, but only adds the completion to
 * `tasks`. The caller passes that list on at once, to job_complete_with for the last job. If that or this
 * returns false, it calls jobs_undo_completions instead. */
bool job_prepare_completion(struct request *call, struct value result, struct list *tasks,
                            const bool *is_discarded);

/* Empties a list of prepared completions. Their jobs go back to their queues, at no cost. */
void jobs_undo_completions(struct list *tasks);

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
