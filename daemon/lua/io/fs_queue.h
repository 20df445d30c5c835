/* An isolate's file operations, which workers carry out one at a time, in order, even after it has ended.
 * These functions are for the isolate's runner. */
#pragma once

#include "daemon/isolate/isolate.h"

struct fs_queue;

/* From malloc, and zeroed but for `run` and `size`. */
struct fs_job {
    int (*run)(struct fs_job *job, struct fault *fault); /* on a worker that may block */
    size_t size;                                         /* of the allocation */
    struct buffer result;                                /* grown by fs_job_reserve */
    struct request *request;                             /* ends when `run` has returned */

    /* The queue's. */
    struct fs_queue *queue;
    struct list link;
    size_t reserved;
    unsigned blockers;       /* jobs in other queues that come first */
    struct fs_job *unblocks; /* or NULL */
};

struct fs_queue *fs_queue_new(struct isolate *isolate); /* NULL if out of memory */

/* The isolate has ended. What it had asked for is still done, and then the queue frees itself. */
void fs_queue_abandon(struct fs_queue *queue);

/* Takes the job, unless it fails. */
int fs_queue_submit(struct fs_queue *queue, struct fs_job *job, struct fault *fault);

/* Frees a job whose request has ended. */
void fs_job_finish(struct fs_job *job);

/* For `run`. The isolate may have ended: only its grants and limits are of use. */
struct isolate *fs_job_isolate(const struct fs_job *job);

/* For `run`: makes `result` hold `capacity` bytes. The results that an isolate has not taken yet stay
 * within its memory limit. */
int fs_job_reserve(struct fs_job *job, uint64_t capacity, struct fault *fault);
