/* The jobs that are in memory: those in a queue's window, those that are running, and those whose attempts
 * are being committed. Each of them is among the ready jobs in the database, which does not record that a job
 * has started. So a job runs again after the daemon's death, and that costs no attempt.
 *
 * Everything here needs the queue's lock, except job_new, job_free and job_is_running. */
#pragma once

#include "daemon/delivery/request.h"
#include "daemon/queue/queue.h"

enum job_state { JOB_IN_WINDOW, JOB_RUNNING, JOB_ENDING };

enum attempt_outcome { ATTEMPT_SUCCEEDED, ATTEMPT_FAILED, ATTEMPT_FOUND_DAMAGE };

struct job {
    struct table_entry entry;
    struct list link; /* in the queue's `running`, `unsaved` or `changes.written_jobs` */
    struct queue *queue;
    uint64_t id;
    uint32_t size;    /* of its message, and of its name if it was captured */
    uint32_t attempt; /* the number of the present one */
    enum job_state state;
    bool is_kept; /* its result is to be kept */
    bool is_captured;
    struct request *call; /* retained, and its `tag` points back here; NULL once the attempt has ended */
    uint64_t started;
    uint64_t worker;          /* the id of the actor that it was last dispatched to */
    struct message *progress; /* the last part that its worker has emitted in this attempt, or NULL */

    /* In the state JOB_ENDING, in which the job also holds a reference to its queue. */
    struct disk_task task;
    enum attempt_outcome outcome;
    struct message *result;   /* NULL for nil */
    char *error;              /* may be NULL */
    const bool *is_discarded; /* see jobs_complete_with; otherwise NULL */
    bool is_written;
};

/* Makes a job that is not in its queue yet. Returns NULL if out of memory. */
struct job *job_new(struct queue *queue, uint64_t id, uint32_t attempt);
void job_free(struct job *job);

/* The job of a call that has not ended. */
static inline struct job *job_of(const struct request *call) {
    assert(call->job_id && !request_has_ended(call));
    return pointer_of(call->tag);
}

static inline struct job *job_find(struct queue *queue, uint64_t id) {
    assert(lock_is_held(queue_lock(queue)));
    return table_get(&queue->jobs, hash_id(id), struct job, entry);
}

/* Whether the job has left the window, and its outcome is not committed yet. */
bool job_is_running(struct queue *queue, uint64_t id);

void job_add(struct job *job);

/* Takes the job out of its queue, and ends its call if that is still open. */
void job_remove(struct job *job);

void job_set_state(struct job *job, enum job_state state);

/* Gives the job a result to hold until it is committed. */
void job_set_result(struct job *job, struct message *result);

/* A queue's operation take_part, which makes the part the job's progress. */
int job_take_progress(struct request *call, struct value part, struct fault *fault);

/* Appends the key `progress` and its value, if the job is running and has one. */
void job_put_progress(struct queue *queue, uint64_t id, struct buffer *out);

/* Ends the job's call, so that a later answer is ignored. Returns whether a worker has taken the call. */
bool job_end_call(struct job *job);
