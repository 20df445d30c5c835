/* A queue of one isolate's file operations. Workers run them one at a time and in order, even after the
 * isolate has ended. The functions are for the isolate's runner, unless they say otherwise. */
#pragma once

#include "daemon/isolate/isolate.h"

struct fs_queue;

/* The caller allocates it with malloc, sets `run` and `size`, and zeroes the rest. */
struct fs_job {
    int (*run)(struct fs_job *job, struct fault *fault); /* on a worker that may block */
    size_t size;                                         /* of the allocation */
    struct buffer result;                                /* grown by fs_job_reserve */
    struct request *request;                             /* ends when `run` has returned */

    /* Private to fs_queue.c. */
    struct fs_queue *queue;
    struct list link;
    size_t reserved;
    unsigned blockers;       /* how many jobs in other queues must complete first */
    struct fs_job *unblocks; /* NULL, or the job whose `blockers` counts this one */
};

struct fs_queue *fs_queue_new(struct isolate *isolate); /* NULL if out of memory */

/* For when the isolate has ended. The queued jobs still run, and then the queue frees itself. */
void fs_queue_abandon(struct fs_queue *queue);

/* On success, the queue owns the job. */
int fs_queue_submit(struct fs_queue *queue, struct fs_job *job, struct fault *fault);

/* Frees a job whose request has ended. */
void fs_job_finish(struct fs_job *job);

/* For `run`. The isolate may have ended, so use only its grants and limits. */
struct isolate *fs_job_isolate(const struct fs_job *job);

/* For `run`: grows `result` to `capacity` bytes. Together, the results that an isolate has not taken yet may
 * not exceed its memory limit. */
int fs_job_reserve(struct fs_job *job, uint64_t capacity, struct fault *fault);
