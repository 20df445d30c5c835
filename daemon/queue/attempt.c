#include "daemon/queue/attempt.h"

#include "daemon/delivery/send.h"
#include "daemon/queue/job_record.h"
#include "daemon/queue/summary.h"
#include "daemon/queue/waiters.h"
#include "daemon/queue/window.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

/* Forgets a job that is still ready in the database. The window goes too, so that the job keeps its place. */
static void give_back(struct job *job) {
    struct queue *queue = job->queue;
    job_remove(job);
    job_free(job);
    window_clear(queue);
    waiters_review(queue);
}

/* Storing an outcome, on the disk thread */

static uint64_t backoff_after(const struct queue_settings *settings, uint32_t attempt) {
    uint64_t backoff = settings->backoff_ms;
    for (; attempt > 1 && backoff && backoff < LONGEST_BACKOFF_MS; attempt--)
        backoff = MIN(2 * backoff, LONGEST_BACKOFF_MS);
    return backoff;
}

static bool is_last_attempt(const struct job *job, const struct queue_settings *settings) {
    return job->outcome == ATTEMPT_FOUND_DAMAGE ||
           (settings->attempts != ATTEMPTS_FOREVER && job->attempt >= settings->attempts);
}

static const char *error_of(const struct job *job) {
    return job->outcome == ATTEMPT_FOUND_DAMAGE ? "its message is damaged on the disk"
           : job->error                         ? job->error
                                                : "the daemon was out of memory";
}

/* A job from a post leaves nothing behind, unless somebody is waiting for its result. */
static void write_outcome(struct disk_task *task, struct database *database) {
    struct job *job = container_of(task, struct job, task);
    struct queue *queue = job->queue;
    if (queue->is_deleted || (job->is_discarded && *job->is_discarded))
        return;
    const struct queue_settings *settings = &summary_begin_changes(queue)->settings;
    struct stored_job stored = {queue, job->id, job->size, .place = PLACE_READY};
    if (job->outcome != ATTEMPT_SUCCEEDED && !is_last_attempt(job, settings))
        job_record_delay(database, &stored, job->attempt, error_of(job),
                         backoff_after(settings, job->attempt));
    else if (job->outcome != ATTEMPT_SUCCEEDED)
        job_record_fail(database, &stored, job->attempt - (job->outcome == ATTEMPT_FOUND_DAMAGE),
                        error_of(job));
    else if (job->is_kept || waiters_exist(queue, job->id))
        job_record_complete(database, &stored, job->attempt,
                            job->result ? message_value(job->result) : VALUE_NIL);
    else
        job_record_forget(database, &stored);
    queue->changes.totals.completed += job->outcome == ATTEMPT_SUCCEEDED;
    queue->changes.totals.failed_attempts += job->outcome == ATTEMPT_FAILED;
    job->is_written = true;
    list_append(&queue->changes.written_jobs, &job->link);
}

/* An outcome that is alone is kept for another try, or the job would run again and again while the disk is
 * full. One that belongs with a store's writes is lost with them. */
static void keep_unsaved(struct job *job) {
    struct queue *queue = job->queue;
    lock_acquire(queue_lock(queue));
    bool is_kept = !job->is_discarded && !queue->is_closed;
    job->is_written = false;
    list_remove(&job->link);
    if (is_kept)
        list_append(&queue->unsaved, &job->link);
    else
        give_back(job);
    queue_pause(queue);
    lock_release(queue_lock(queue));
    if (!is_kept)
        queue_release(queue);
}

static void report_failure(const struct job *job) {
    struct queue *queue = job->queue;
    struct job_report report = {JOB_STEP_FAILED, job->id,
                                job->attempt - (job->outcome == ATTEMPT_FOUND_DAMAGE), .cause = error_of(job),
                                .is_captured = job->is_captured};
    queue->hub.actor.broker->observer->on_job(&queue->hub.actor, &report);
    log_rate_limited(&queue->table->log,
                     "job %" PRIu64 " of the queue \"%s\" has failed, and is kept for `isoport job %" PRIu64
                     " --retry`: %s",
                     job->id, queue_name(queue), job->id, error_of(job));
}

static void finish_outcome(struct disk_task *task, struct database *database, const struct fault *failure) {
    struct job *job = container_of(task, struct job, task);
    struct queue *queue = job->queue;
    if (failure || !job->is_written) {
        keep_unsaved(job);
        return;
    }
    /* The queue's summary has removed the job from memory. */
    bool has_failed = job->outcome != ATTEMPT_SUCCEEDED && is_last_attempt(job, &queue->changes.settings);
    if (has_failed)
        report_failure(job);
    else if (job->outcome == ATTEMPT_SUCCEEDED)
        TRACE_JOB(queue, .step = JOB_STEP_COMPLETED, .id = job->id, .attempt = job->attempt);
    else
        TRACE_JOB(queue, .step = JOB_STEP_ATTEMPT_FAILED, .id = job->id, .attempt = job->attempt,
                  .cause = error_of(job));
    if (has_failed || job->outcome == ATTEMPT_SUCCEEDED) {
        waiters_answer(queue, job->id, database);
    } else {
        lock_scope(queue_lock(queue));
        waiters_review(queue);
    }
    job_free(job);
    queue_release(queue);
}

/* Ending an attempt */

/* The job then needs to be submitted. It takes over `error`. */
static void end_attempt(struct job *job, enum attempt_outcome outcome, char *error) {
    struct queue *queue = queue_retain(job->queue);
    if (job->call)
        job_end_call(job);
    job->outcome = outcome;
    job->error = error;
    job->task = (struct disk_task){.write = write_outcome, .finish = finish_outcome};
    job_set_state(job, JOB_ENDING);
    if (outcome != ATTEMPT_SUCCEEDED && queue->settings.is_ordered)
        window_clear(queue);
}

static void end_and_submit(struct job *job, enum attempt_outcome outcome, char *error) {
    end_attempt(job, outcome, error);
    disk_submit(queue_disk(job->queue), &job->task);
}

void attempt_fail_damaged(struct job *job) {
    end_and_submit(job, ATTEMPT_FOUND_DAMAGE, NULL);
}

static char *describe_failure(int error) {
    return error == ISO_E_CLOSED ? strdup("its worker went away before it answered") : NULL;
}

/* The worker is not to blame if it never saw the job, or if the daemon's stop has ended it. */
void attempt_take_result(struct request *call, int error, struct message *value, char *text) {
    struct queue *queue = queue_of(call->owner);
    lock_acquire(queue_lock(queue));
    struct job *job = request_has_ended(call) ? NULL : job_of(call);
    if (job)
        atomic_fetch_or(&call->state, REQUEST_ANSWERED);
    bool was_delivered = job && job_end_call(job);
    if (job && !error) {
        job_set_result(job, value);
        value = NULL;
        end_and_submit(job, ATTEMPT_SUCCEEDED, NULL);
    } else if (job && error == ISO_E_CLOSED && (!was_delivered || broker_is_stopping(call->owner->broker))) {
        give_back(job);
    } else if (job) {
        end_and_submit(job, ATTEMPT_FAILED, text ? text : describe_failure(error));
        text = NULL;
    }
    queue_update_and_unlock(queue);
    message_free(value);
    free(text);
}

/* Completing jobs together with a task. They may be of several queues, whose locks cannot be held together.
 * So each attempt is first *claimed*, after which it can neither time out nor be cancelled. */

/* Adds the job's task to `tasks`, or returns false. In either case `end_claim` must follow. */
static bool claim(const struct job_completion *completion, struct list *tasks, const bool *is_discarded) {
    struct request *call = completion->call;
    struct queue *queue = queue_of(call->owner);
    struct fault fault;
    int error = check_reply_size(call->owner, completion->result, "reply", &fault);
    struct message *copy = error ? NULL : message_new(completion->result, NULL, 0);
    if (!copy)
        attempt_take_result(call, ISO_E_LIMIT, NULL, error ? strdup(fault.text) : NULL);
    lock_acquire(queue_lock(queue));
    queue->claims++;
    struct job *job = request_has_ended(call) ? NULL : job_of(call);
    if (job) {
        job_set_result(job, copy);
        job->is_discarded = is_discarded;
        atomic_fetch_or(&call->state, REQUEST_ANSWERED);
        end_attempt(job, ATTEMPT_SUCCEEDED, NULL);
        list_append(tasks, &job->task.link);
    }
    lock_release(queue_lock(queue));
    if (!job)
        message_free(copy);
    return job;
}

static void end_claim(struct queue *queue) {
    lock_acquire(queue_lock(queue));
    queue->claims--;
    queue_update_and_unlock(queue);
}

static void give_back_claimed(struct job *job) {
    struct queue *queue = job->queue;
    lock_acquire(queue_lock(queue));
    give_back(job);
    lock_release(queue_lock(queue));
    queue_release(queue);
}

bool jobs_complete_with(struct list *completions, struct disk_task *task, const bool *is_discarded) {
    const struct job_completion *first = list_first(completions, struct job_completion, link);
    DEFINE_LIST(tasks);
    bool has_all = true;
    list_for_each (completion, completions, struct job_completion, link)
        has_all &= claim(completion, &tasks, is_discarded);
    if (has_all) {
        list_append(&tasks, &task->link);
        disk_submit_all(first->call->owner->broker->disk, &tasks);
    }
    for (struct list *link; (link = list_pop(&tasks));)
        give_back_claimed(container_of(link, struct job, task.link));
    list_for_each (completion, completions, struct job_completion, link)
        end_claim(queue_of(completion->call->owner));
    return has_all;
}

/* Timeouts. All of a queue's attempts have the same, so the first that began is the first to reach it. */

static uint64_t deadline_of(const struct job *job) {
    uint64_t timeout_ms = job->queue->settings.timeout_ms;
    return timeout_ms ? deadline_after(job->started, (int64_t)timeout_ms) : NEVER;
}

void attempt_begin(struct job *job) {
    job_set_state(job, JOB_RUNNING);
    job->started = clock_now();
    queue_arm_timer(job->queue, deadline_of(job));
}

void attempts_expire(struct queue *queue, uint64_t now) {
    for (struct job *job; (job = list_first(&queue->running, struct job, link));) {
        if (deadline_of(job) > now) {
            queue_arm_timer(queue, deadline_of(job));
            return;
        }
        struct fault fault;
        fault_format(&fault, ISO_E_TIMEOUT, "it ran past the queue's timeout (%" PRIu64 " ms)",
                     queue->settings.timeout_ms);
        atomic_fetch_or(&job->call->state, REQUEST_TIMED_OUT);
        if (!job_end_call(job)) {
            give_back(job);
            continue;
        }
        struct job_report report = {JOB_STEP_TIMED_OUT,  job->id,
                                    job->attempt,        now - job->started,
                                    .cause = fault.text, .is_captured = job->is_captured};
        queue->hub.actor.broker->observer->on_job(&queue->hub.actor, &report);
        end_and_submit(job, ATTEMPT_FAILED, strdup(fault.text));
    }
}

void attempts_save_again(struct queue *queue) {
    DEFINE_LIST(tasks);
    for (struct list *link; (link = list_pop(&queue->unsaved));)
        list_append(&tasks, &container_of(link, struct job, link)->task.link);
    if (!list_is_empty(&tasks))
        disk_submit_all(queue_disk(queue), &tasks);
}

void attempts_abandon(struct queue *queue) {
    window_clear(queue);
    list_for_each (job, &queue->running, struct job, link)
        give_back(job);
    list_for_each (job, &queue->unsaved, struct job, link) {
        give_back(job);
        queue_release(queue);
    }
}
