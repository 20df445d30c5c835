#include "daemon/queue/window.h"

#include "daemon/dispatch/pool.h"
#include "daemon/queue/attempt.h"
#include "daemon/queue/job_record.h"
#include "daemon/queue/waiters.h"
#include "proto/units.h"

#include <inttypes.h>

/* The window is filled to either bound, whenever it is below half of both. */
enum { WINDOW_JOBS = 2048, WINDOW_BYTES = 1 << 20 };

enum { JOBS_PER_STEP = 256 }; /* workers can start on these while more are loaded */

static bool has_takers(const struct queue *queue) {
    return queue->hub.provider || !list_is_empty(&queue->hub.members);
}

/* Whether a job could start, if a worker were free. An ordered queue also waits for its running job. */
static bool is_working(const struct queue *queue) {
    return !queue->is_closed && !queue->paused_until && !broker_is_stopping(queue->hub.actor.broker) &&
           !(queue->settings.is_ordered && queue->unsaved_failures);
}

/* To look for jobs would create the database. */
static bool may_have_jobs(const struct queue *queue) {
    return queue->has_more && (queue->is_stored || disk_is_in_use(queue_disk(queue)));
}

static bool wants_jobs(const struct queue *queue, unsigned divisor) {
    return may_have_jobs(queue) && is_working(queue) && has_takers(queue) &&
           queue->hub.port->queued < WINDOW_JOBS / divisor && queue->window_bytes < WINDOW_BYTES / divisor;
}

void window_rewind(struct queue *queue) {
    assert(lock_is_held(queue_lock(queue)));
    queue->cursor = 0;
    queue->has_more = true;
    queue->rewinds++;
}

void window_clear(struct queue *queue) {
    while (!actor_is_closed(&queue->hub.actor) && queue->hub.port->first) {
        struct message *message = hub_pop(&queue->hub);
        if (!request_has_ended(message->call)) {
            struct job *job = job_of(message->call);
            job_remove(job);
            job_free(job);
        }
        request_release(message->call);
        message_free(message);
    }
    queue->window_bytes = 0;
    window_rewind(queue);
}

void window_update(struct queue *queue) {
    if (!queue->is_loading && wants_jobs(queue, 2))
        queue_submit(queue, &queue->load_task);
    else if (queue->hub.port->first && !has_takers(queue))
        window_clear(queue);
}

/* Dispatching */

static bool waits_for_earlier_job(const struct queue *queue) {
    return queue->settings.is_ordered && (!list_is_empty(&queue->running) || queue->claims);
}

/* The message of a job that was cancelled stays in the window, until the pool drops it as expired. */
bool window_dispatch_one(struct hub *hub) {
    struct queue *queue = queue_of(&hub->actor);
    struct message *message = hub->port->first;
    struct job *job = request_has_ended(message->call) ? NULL : job_of(message->call);
    if (job && (!is_working(queue) || waits_for_earlier_job(queue)))
        return false;
    size_t cost = message_cost(message);
    if (job && hub->by_load.first) { /* before the worker can read the call */
        job->worker = container_of(hub->by_load.first, struct member, load)->port->owner->identity.id;
        job->call->began = clock_coarse();
        job->call->is_timed = queue->settings.timeout_ms;
    }
    if (!pool_dispatch_one(hub))
        return false;
    queue->window_bytes -= cost;
    if (job)
        attempt_begin(job);
    window_update(queue);
    return true;
}

void window_on_return(struct hub *hub, const struct message *message) {
    queue_of(&hub->actor)->window_bytes += message_cost(message);
    if (!request_has_ended(message->call))
        job_set_state(job_of(message->call), JOB_IN_WINDOW);
    waiters_review(queue_of(&hub->actor));
}

/* Loading. The rows are read without the lock, so a rewind meanwhile makes the step start again. */

struct load_step {
    struct queue *queue;
    uint64_t cursor, last_id; /* the ids to load are after the first, and up to the second */
    uint32_t rewinds;
    size_t room_bytes, loaded_bytes;
    struct list messages; /* each has its job's call */
    struct list damaged;  /* jobs */
    bool is_at_end, lacks_memory;
};

static bool begin_step(struct load_step *step, struct queue *queue) {
    lock_scope(queue_lock(queue));
    uint64_t head = queue->settings.is_ordered ? queue->summary.head : 0;
    *step = (struct load_step){.queue = queue,
                               .cursor = head ? head - 1 : queue->cursor,
                               .last_id = head ? head : LAST_JOB_ID,
                               .rewinds = queue->rewinds,
                               .room_bytes = WINDOW_BYTES - queue->window_bytes};
    list_init(&step->messages);
    list_init(&step->damaged);
    queue->is_loading = wants_jobs(queue, 1);
    return queue->is_loading;
}

static bool is_in_memory(struct queue *queue, uint64_t id) {
    if (id > queue->highest_loaded) {
        queue->highest_loaded = id;
        return false;
    }
    lock_scope(queue_lock(queue));
    return job_find(queue, id);
}

static struct message *new_message(struct job *job, struct value value, struct column_bytes name,
                                   uint32_t uid) {
    struct hub *hub = &job->queue->hub;
    if (!account_has_room_quietly(hub->actor.account, sizeof *job + value.size))
        return NULL;
    struct message *message = job->is_captured ? message_new(value, name.bytes, name.size)
                                               : message_new(value, hub->name->text, hub->name->size);
    if (!message)
        return NULL;
    message->port = hub->port;
    message->to = hub->port->id;
    message->sender = (struct identity){hub->actor.identity.id, uid, uid == NO_CREDENTIAL ? uid : 0};
    message->call = request_retain(job->call);
    message->is_call = message->is_job = true;
    message->is_captured = job->is_captured;
    return message;
}

enum {
    COLUMN_SLOT,
    COLUMN_SENDER,
    COLUMN_IS_KEPT,
    COLUMN_ATTEMPTS,
    COLUMN_CHECKSUM,
    COLUMN_MESSAGE,
    COLUMN_NAME
};

/* Returns false if out of memory. */
static bool load_row(struct load_step *step, struct database *database, sqlite3_stmt *row, uint64_t id) {
    struct job *job = job_new(step->queue, id, (uint32_t)column_number(row, COLUMN_ATTEMPTS) + 1);
    if (!job)
        return false;
    struct value value;
    struct column_bytes name = column_bytes(database, row, COLUMN_NAME);
    bool is_intact =
        job_record_read_value(database, row, COLUMN_CHECKSUM, job_record_seed(id, name), &value) &&
        (!name.bytes || !name_check(name.bytes, name.size, &(struct fault){0}));
    job->size = value.size + (uint32_t)name.size;
    job->is_captured = job->call->is_captured = name.bytes != NULL;
    job->is_kept = column_number(row, COLUMN_IS_KEPT);
    job->call->is_posted = !job->is_kept;
    if (!is_intact) {
        list_append(&step->damaged, &job->link);
        return true;
    }
    struct message *message = new_message(job, value, name, job_record_read_uid(row, COLUMN_SENDER));
    if (!message) {
        job_free(job);
        return false;
    }
    list_append(&step->messages, &message->mail.link);
    step->loaded_bytes += message_cost(message);
    return true;
}

static void read_step(struct load_step *step, struct database *database) {
    struct queue *queue = step->queue;
    scoped_rows rows = database_query(database,
                                      "SELECT slot, sender, is_kept, attempts, checksum, message, name "
                                      "FROM ready_jobs WHERE slot > ? AND slot <= ? ORDER BY slot",
                                      queue_slot(queue, step->cursor), queue_slot(queue, step->last_id));
    for (unsigned count = 0; count < JOBS_PER_STEP && step->loaded_bytes < step->room_bytes; count++) {
        if ((step->is_at_end = !database_next_row(database, rows)))
            return;
        uint64_t id = column_number(rows, COLUMN_SLOT) & LAST_JOB_ID;
        if ((step->lacks_memory = !is_in_memory(queue, id) && !load_row(step, database, rows, id)))
            return;
        step->cursor = id;
    }
}

static void discard_step(struct load_step *step) {
    list_for_each (message, &step->messages, struct message, mail.link) {
        job_free(job_of(message->call));
        request_release(message->call);
        message_free(message);
    }
    list_for_each (job, &step->damaged, struct job, link)
        job_free(job);
}

static void apply_step(struct load_step *step) {
    struct queue *queue = step->queue;
    struct actor *actor = &queue->hub.actor;
    list_for_each (message, &step->messages, struct message, mail.link) {
        job_add(job_of(message->call));
        queue->window_bytes += message_cost(message);
        counter_add(COUNTER_REQUEUED, 1);
        mailbox_push(&actor->mailbox, actor->account, message);
    }
    list_for_each (job, &step->damaged, struct job, link) {
        job_add(job);
        attempt_fail_damaged(job);
    }
    if (step->last_id == LAST_JOB_ID)
        queue->cursor = step->cursor;
    queue->has_more = !step->is_at_end;
}

static void end_step(struct load_step *step, bool has_failed) {
    struct queue *queue = step->queue;
    lock_acquire(queue_lock(queue));
    if (has_failed || step->rewinds != queue->rewinds)
        discard_step(step);
    else
        apply_step(step);
    if (has_failed)
        queue_pause(queue);
    queue_update_and_unlock(queue);
}

/* Once a queue has no job in memory, none to load and none delayed, any that it still counts are lost. */
static uint64_t count_lost_jobs(struct queue *queue) {
    lock_scope(queue_lock(queue));
    bool is_drained = !queue->is_closed && !queue->has_more && !queue->jobs.count && !queue->summary.next_due;
    return is_drained ? queue->summary.pending : 0;
}

/* SQLite reads past some damage to a page, and then finds too few rows. If every page is sound, those rows
 * are gone for good, as after SQLite's `.recover`, and later jobs are safe. */
static void report_lost_jobs(struct queue *queue, struct database *database) {
    uint64_t count = queue->has_lost_jobs || queue->is_deleted ? 0 : count_lost_jobs(queue);
    if (!count || !database_check_structure(database))
        return;
    queue->has_lost_jobs = true;
    log_error("the queue \"%s\" has lost %" PRIu64
              " job%s from the database in %s; restore a backup, or delete the queue with --force and "
              "create it again",
              queue_name(queue), count, plural(count), disk_folder(queue_disk(queue)));
}

/* Short of memory, a queue that has jobs in hand loads more as those end, and any other after a pause. */
static void stop_for_memory(struct queue *queue) {
    lock_scope(queue_lock(queue));
    queue->is_loading = false;
    if (!queue->jobs.count)
        queue_pause(queue);
}

/* Workers may take jobs as fast as they are read. So this reads at most one window's worth, and leaves the
 * rest to the next batch. */
void window_fill(struct queue *queue, struct database *database) {
    struct load_step step;
    for (size_t jobs = 0, bytes = 0; jobs < WINDOW_JOBS && bytes < WINDOW_BYTES;
         jobs += JOBS_PER_STEP, bytes += step.loaded_bytes) {
        if (!begin_step(&step, queue)) {
            report_lost_jobs(queue, database);
            return;
        }
        struct fault fault;
        read_step(&step, database);
        int error = database_take_error(database, &fault);
        if (error || step.lacks_memory)
            log_rate_limited(&queue->table->log, "cannot read the queue \"%s\": %s", queue_name(queue),
                             error ? fault.text : "its next job does not fit within the limit memory");
        end_step(&step, error);
        if (step.lacks_memory) {
            stop_for_memory(queue);
            return;
        }
    }
    lock_acquire(queue_lock(queue));
    queue->is_loading = false;
    queue_update_and_unlock(queue);
}

/* A queue that this batch has changed is filled later, once all its changes have reached memory. */
static void finish_load(struct disk_task *task, struct database *database, const struct fault *failure) {
    struct queue *queue = container_of(task, struct queue, load_task.task);
    lock_acquire(queue_lock(queue));
    queue->load_task.is_submitted = false;
    if (failure)
        queue_pause(queue);
    lock_release(queue_lock(queue));
    if (!failure && !queue->is_in_batch)
        window_fill(queue, database);
    queue_release(queue);
}

void window_init(struct queue *queue) {
    queue->load_task.task.finish = finish_load;
}
