#include "daemon/queue/sweep.h"

#include "daemon/queue/job_record.h"
#include "daemon/queue/summary.h"

#include <sys/param.h>

/* These bound one sweep, so that it does not hold up the others in its batch. */
enum { MOST_JOBS = 1024, MOST_BYTES = 4 << 20 };

enum { EXPIRY_INTERVAL_MS = 1000 }; /* results expire in batches, since each sweep costs a sync */

/* These two give the first job that is due at `time`, or false. */

static bool find_due(struct database *database, uint64_t time, struct stored_job *job) {
    scoped_rows row = database_query(
        database,
        "SELECT slot, " SIZE_WITH_NAME("message") " FROM delayed_jobs "
                                                  "WHERE slot >> 49 = ? AND due <= ? ORDER BY due LIMIT 1",
        sql_integer(job->queue->number), sql_integer(time));
    if (!database_next_row(database, row))
        return false;
    *job = (struct stored_job){job->queue, column_number(row, 0) & LAST_JOB_ID, column_number(row, 1),
                               PLACE_DELAYED};
    return true;
}

static bool find_expired(struct database *database, uint64_t time, struct stored_job *job) {
    scoped_rows row = database_query(database,
                                     "SELECT slot, length(value) FROM ended_jobs WHERE slot >> 49 = ? AND "
                                     "expires BETWEEN 1 AND ? ORDER BY expires LIMIT 1",
                                     sql_integer(job->queue->number), sql_integer(time));
    if (!database_next_row(database, row))
        return false;
    *job = (struct stored_job){job->queue, column_number(row, 0) & LAST_JOB_ID, column_number(row, 1),
                               PLACE_DONE};
    return true;
}

/* Returns false if it has had to leave some jobs. */
static bool for_each_found(struct queue *queue, struct database *database, uint64_t time,
                           bool (*find)(struct database *, uint64_t, struct stored_job *),
                           void (*change)(struct database *, const struct stored_job *)) {
    struct stored_job job = {.queue = queue};
    for (uint64_t count = 0, bytes = 0; count < MOST_JOBS && bytes < MOST_BYTES; count++, bytes += job.size) {
        if (!find(database, time, &job))
            return true;
        change(database, &job);
    }
    return false;
}

/* It goes by the time of its submission, so it never takes a result that its own batch has stored. */
static void write_sweep(struct disk_task *task, struct database *database) {
    struct queue *queue = container_of(task, struct queue, sweep_task.task);
    if (queue->is_deleted)
        return;
    summary_begin_changes(queue);
    lock_acquire(queue_lock(queue));
    uint64_t time = queue->sweep_time;
    lock_release(queue_lock(queue));
    for_each_found(queue, database, time, find_due, job_record_make_ready);
    bool has_more_expired = !for_each_found(queue, database, time, find_expired, job_record_remove);
    lock_scope(queue_lock(queue));
    queue->has_more_expired = has_more_expired;
}

static void finish_sweep(struct disk_task *task, struct database *database, const struct fault *failure) {
    (void)database;
    struct queue *queue = container_of(task, struct queue, sweep_task.task);
    lock_acquire(queue_lock(queue));
    queue->sweep_task.is_submitted = false;
    if (failure)
        queue_pause(queue);
    else if (!queue_settings_equal(&queue->settings, &queue->changes.settings) ||
             queue->capture_version != queue->changes.capture_version)
        sweep_submit(queue);
    else
        sweep_schedule(queue);
    lock_release(queue_lock(queue));
    queue_release(queue);
}

void sweep_init(struct queue *queue) {
    queue->sweep_task.task = (struct disk_task){.write = write_sweep, .finish = finish_sweep};
}

void sweep_submit(struct queue *queue) {
    if (!queue->sweep_task.is_submitted)
        queue->sweep_time = unix_milliseconds();
    queue_submit(queue, &queue->sweep_task);
}

void sweep_schedule(struct queue *queue) {
    const struct queue_summary *summary = &queue->summary;
    if (queue->paused_until || broker_is_stopping(queue->hub.actor.broker) ||
        (!summary->next_due && !summary->next_expiry))
        return;
    uint64_t now = unix_milliseconds(), next = summary->next_due ? summary->next_due : NEVER;
    bool has_clock_gone_back = now < queue->sweep_time;
    uint64_t earliest_expiry =
        queue->has_more_expired || has_clock_gone_back ? 0 : queue->sweep_time + EXPIRY_INTERVAL_MS;
    if (summary->next_expiry)
        next = MIN(next, MAX(summary->next_expiry, earliest_expiry));
    if (next <= now)
        sweep_submit(queue);
    else
        queue_arm_timer(queue, deadline_after(clock_now(), (int64_t)(next - now)));
}
