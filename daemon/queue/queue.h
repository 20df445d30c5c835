/* A durable queue is a pool whose messages, its *jobs*, are in the database.
 *
 * It is a hub with two ports. Senders reach the *intake* port, which holds the name, and what they send is
 * stored (intake.h). The hub's own port has the *window*: the next few stored jobs, as calls from the queue,
 * which the pool's code dispatches to the workers (window.h). The result of each call is stored in turn
 * (attempt.h). So only the disk thread waits for the disk, and a queue, like any hub, has no turns.
 *
 * This header has the state that those modules share. */
#pragma once

#include "daemon/disk/disk.h"
#include "daemon/disk/schema.h"
#include "daemon/dispatch/hub.h"
#include "daemon/queue/settings.h"

enum { JOB_OVERHEAD = 32 }; /* what a message, a result or a key counts beside its own bytes */

/* All the queues of a daemon. */
struct queue_table {
    struct broker *broker;
    struct disk_loader loader;
    struct table queues; /* by actor id; under the registry */
    struct log_limiter log;

    struct lock waiters_lock;
    struct table awaited_jobs; /* by job id (waiters.h); under that lock */

    /* Only the disk thread uses these. */
    struct table by_number;
    uint64_t last_job_id;
};

/* What the database holds for a queue. The times are Unix times in milliseconds, or 0 for none. */
struct queue_summary {
    uint64_t pending, failed; /* jobs; the first are waiting or running */
    uint64_t bytes;           /* of those jobs */
    uint64_t kept_bytes;      /* of all keys, and of the jobs that are done or cancelled */
    uint64_t head;            /* the job that holds an ordered queue back, or 0 */
    uint64_t oldest_created, next_due, next_expiry;
};

/* What has been committed since the queue was opened. */
struct queue_totals {
    uint64_t enqueued, completed, failed_attempts;
};

/* A disk task that a queue submits again and again. It holds a reference to the queue meanwhile. */
struct queue_task {
    struct disk_task task;
    bool is_submitted; /* under the queue's lock */
};

/* What the batch in progress has done to a queue (summary.h). */
struct queue_changes {
    struct queue_summary summary;
    struct queue_totals totals;
    struct queue_settings settings;
    uint64_t capture_version; /* of the list that the row gets */
    struct list written_jobs; /* whose attempts have ended */
    uint64_t reserved_bytes;  /* the part of the queue's `reserved_bytes` that is now in `summary` */
    bool adds_new_jobs;       /* to the ready jobs */
    bool adds_old_jobs;       /* to the ready jobs, perhaps before the cursor */
};

struct queue {
    struct hub hub;
    struct queue_table *table;
    struct port *intake_port;
    struct table_entry entry; /* under the registry */
    unsigned deletions;       /* under the registry: the commands to delete it that have not ended */
    bool is_configured;       /* under the registry */
    struct list awaited_jobs; /* under the table's `waiters_lock` */

    /* Under the hub's lock. */
    struct queue_settings settings;
    struct queue_capture *capture; /* or NULL; written under the registry as well */
    uint64_t capture_version;      /* counts its changes */
    uint64_t stored_capture_version;
    struct queue_summary summary; /* as of the last commit */
    struct queue_totals totals;
    bool is_stored; /* it has a row in the database */
    bool is_closed; /* its ports may be gone, though tasks and calls still point to it */
    struct timer timer;
    uint64_t timer_due;    /* when that expires, or NEVER */
    uint64_t paused_until; /* after a failure of the disk: when to try again; otherwise 0 */
    uint64_t sweep_time;   /* the Unix time at which the last sweep was submitted (sweep.h) */
    bool has_more_expired; /* the last sweep left expired results */

    struct list intake;      /* of struct mail: what is to be stored, oldest first */
    uint64_t reserved_bytes; /* of `max_size`, for what is not yet committed */
    size_t captured_bytes;   /* the cost of the captured publishes in the intake that nobody waits for */
    struct list let_in;      /* blocked sends that were accepted out of turn, until their senders are told */

    struct table jobs;   /* those that are in memory, by id (job.h) */
    size_t job_bytes;    /* their memory beside their messages */
    size_t window_bytes; /* the cost of the messages in the window */
    uint64_t cursor;     /* every ready job up to this id is in memory */
    uint32_t rewinds;    /* counts the times that the cursor has gone back */
    bool has_more;       /* there may be ready jobs after the cursor */
    bool is_loading;     /* the disk thread is filling the window */

    struct list running;       /* the jobs that workers have, in the order of their starts */
    struct list unsaved;       /* the jobs whose attempts have ended, and could not be committed */
    uint32_t running_count;    /* all jobs that have left the window, until their attempts are committed */
    uint32_t claims;           /* the jobs that jobs_complete_with may yet have to give back */
    uint32_t unsaved_failures; /* the failed attempts that are not committed yet */

    struct queue_task intake_task, load_task, sweep_task, review_task;

    /* Only the disk thread uses these. */
    uint64_t number; /* 0 until it is first written */
    struct table_entry number_entry;
    bool is_deleted;
    bool has_lost_jobs; /* the log has said that it counts jobs which the database does not have */
    bool is_in_batch;   /* `changes` is valid */
    struct queue_changes changes;
    struct disk_task summary_task;
    struct list storing;     /* the part of the intake that is in the batch */
    uint64_t highest_loaded; /* no job with a higher id is in memory */
};

static inline struct queue *queue_of(const struct actor *actor) {
    assert(hub_is_queue(hub_of(actor)));
    return container_of(actor, struct queue, hub.actor);
}

/* The actor as a queue, or NULL if it is not one. */
static inline struct queue *actor_as_queue(const struct actor *actor) {
    return actor_is_queue(actor) ? queue_of(actor) : NULL;
}

static inline const char *queue_name(const struct queue *queue) {
    return queue->hub.name->text;
}

static inline struct lock *queue_lock(struct queue *queue) {
    return &queue->hub.actor.lock;
}

static inline struct queue *queue_retain(struct queue *queue) {
    actor_retain(&queue->hub.actor);
    return queue;
}

static inline void queue_release(struct queue *queue) {
    actor_release(&queue->hub.actor);
}

static inline struct disk *queue_disk(const struct queue *queue) {
    return queue->hub.actor.broker->disk;
}

/* For the disk thread: the key of one of the queue's jobs. */
static inline struct sql_value queue_slot(const struct queue *queue, uint64_t job_id) {
    return sql_integer(queue->number << JOB_ID_BITS | job_id);
}

struct queue_stats {
    struct queue_totals totals;
    struct queue_settings settings;
    uint64_t waiting, running, failed, bytes, kept_bytes, workers;
    uint64_t oldest_ms; /* the age of the oldest job that is waiting or running; 0 if there is none */
};

/* With the registry held. */
struct queue_stats queue_read_stats(struct queue *queue);

/* Tells the running traces, if there are any, what has become of a job. */
#define TRACE_JOB(queue, ...) \
    TRACE((queue)->hub.actor.broker, on_job, &(queue)->hub.actor, &(struct job_report){__VA_ARGS__})

/* The rest need the queue's lock. */

/* Submits the task, unless it is submitted already. */
void queue_submit(struct queue *queue, struct queue_task *task);

/* Makes the timer expire no later than `time`. */
void queue_arm_timer(struct queue *queue, uint64_t time);

/* The disk has failed, so the queue does none of its own work on it for a second. */
void queue_pause(struct queue *queue);

/* Does whatever a change of the queue's state allows, such as to load and dispatch jobs. */
static inline void queue_update_and_unlock(struct queue *queue) {
    queue->hub.actor.ops->on_enqueue(&queue->hub.actor);
}
