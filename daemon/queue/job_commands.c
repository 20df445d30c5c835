#include "daemon/queue/job_commands.h"

#include "daemon/queue/attempt.h"
#include "daemon/queue/failure.h"
#include "daemon/queue/job_record.h"
#include "daemon/queue/waiters.h"
#include "daemon/queue/window.h"

#include <inttypes.h>
#include <stdlib.h>

struct job_task {
    struct disk_task task;
    struct request *request; /* retained */
    uint64_t id;
    bool sees_all_jobs, sees_all_queues;
    struct buffer visible_queues; /* their actor ids */
    bool waits;

    enum job_command command;
    struct queue *queue;  /* retained, once a command has changed one of its jobs */
    bool must_repeat;     /* an attempt at the job has just ended, and its outcome goes first */
    struct fault refusal; /* its code may be 0 */
};

/* Finding the job, on the disk thread */

static bool sees_queue(const struct job_task *task, const struct queue *queue) {
    const uint64_t *id = &queue->hub.actor.identity.id;
    for (size_t at = 0; at < task->visible_queues.size; at += sizeof *id)
        if (memcmp(task->visible_queues.data + at, id, sizeof *id) == 0)
            return true;
    return task->sees_all_queues;
}

static int find_job(const struct job_task *task, struct database *database, struct job_record *job,
                    struct fault *fault) {
    const struct actor *caller = task->request->owner;
    struct queue *queue = job_record_find_queue(database, caller->broker->queues, task->id);
    if (!queue || !sees_queue(task, queue) || !job_record_find(database, queue, task->id, job) ||
        (job->is_captured && !task->sees_all_jobs)) {
        job_not_found(task->id, fault);
        return ISO_E_NOT_FOUND;
    }
    if (!task->sees_all_jobs && job->uid != caller->identity.uid)
        return fault_set(fault, ISO_E_DENIED,
                         "job %" PRIu64 " is not one of uid %" PRIu32 ", so it is for an administrator",
                         task->id, caller->identity.uid);
    return 0;
}

static size_t memory_of(const struct job_task *task) {
    return sizeof *task + sizeof(struct request) + task->visible_queues.capacity;
}

static void free_task(struct job_task *task) {
    if (task->request) {
        account_refund(task->request->owner->account, memory_of(task));
        request_release(task->request);
    }
    buffer_deinit(&task->visible_queues);
    free(task);
}

static void finish_query(struct disk_task *disk_task, struct database *database,
                         const struct fault *failure) {
    struct job_task *task = container_of(disk_task, struct job_task, task);
    struct job_record job;
    if (failure) {
        failure_end_request(task->request, failure);
    } else if (find_job(task, database, &job, &task->refusal)) {
        database_take_error(database, &task->refusal);
        failure_end_request(task->request, &task->refusal);
    } else {
        waiters_describe(job.stored.queue, task->id, task->waits, task->request, database);
    }
    free_task(task);
}

static void deny_wait(struct request *request) {
    struct fault fault;
    fault_format(&fault, ISO_E_DENIED, "uid %" PRIu32 " has lost the right to wait for job %" PRIu64,
                 request->owner->identity.uid, request->awaited_job);
    failure_end_request(request, &fault);
}

/* If the job has gone, the request has ended already. */
static void finish_check(struct disk_task *disk_task, struct database *database,
                         const struct fault *failure) {
    struct job_task *task = container_of(disk_task, struct job_task, task);
    struct job_record job;
    if (failure)
        failure_end_request(task->request, failure);
    else if (find_job(task, database, &job, &task->refusal))
        deny_wait(task->request);
    free_task(task);
}

/* Commands */

/* Cancelling a job twice succeeds, so that a sender may repeat it after a lost connection. */
static int check_state(enum job_command command, const struct job_record *job, struct fault *fault) {
    enum job_place place = job->stored.place;
    if (command == JOB_CANCEL && (place == PLACE_DONE || place == PLACE_FAILED))
        return fault_set(fault, ISO_E_INVALID, "job %" PRIu64 " is %s, so it is too late to cancel it",
                         job->stored.id, job->state);
    if (command == JOB_RETRY && place != PLACE_FAILED)
        return fault_set(fault, ISO_E_INVALID, "job %" PRIu64 " is %s, and only a failed job can be retried",
                         job->stored.id, job->state);
    return 0;
}

/* Ends a running attempt now, so that it cannot complete the job once the command is written. */
static void take_from_memory(struct job_task *task, struct queue *queue, bool *was_running) {
    lock_scope(queue_lock(queue));
    struct job *job = job_find(queue, task->id);
    if ((task->must_repeat = job && job->state == JOB_ENDING)) {
        attempts_save_again(queue);
    } else if (job && task->command != JOB_RETRY) {
        *was_running = job_end_call(job);
        job_remove(job);
        job_free(job);
    }
}

static void write_command(struct disk_task *disk_task, struct database *database) {
    struct job_task *task = container_of(disk_task, struct job_task, task);
    struct job_record job;
    bool was_running = false;
    if (find_job(task, database, &job, &task->refusal))
        return;
    take_from_memory(task, job.stored.queue, &was_running);
    if (task->must_repeat || check_state(task->command, &job, &task->refusal))
        return;
    task->queue = queue_retain(job.stored.queue);
    if (task->command == JOB_DELETE)
        job_record_remove(database, &job.stored);
    else if (task->command == JOB_RETRY)
        job_record_make_ready(database, &job.stored);
    else if (job.stored.place != PLACE_CANCELLED)
        job_record_cancel(database, &job.stored, was_running);
}

static void after_change(struct job_task *task, struct database *database) {
    struct queue *queue = task->queue;
    if (!database) {
        lock_acquire(queue_lock(queue));
        window_clear(queue); /* the job is still ready, and has left memory */
        queue_update_and_unlock(queue);
    } else if (task->command != JOB_RETRY) {
        TRACE_JOB(queue, .step = task->command == JOB_CANCEL ? JOB_STEP_CANCELLED : JOB_STEP_DELETED,
                  .id = task->id);
        waiters_answer(queue, task->id, database);
    }
    queue_release(queue);
}

static void finish_command(struct disk_task *disk_task, struct database *database,
                           const struct fault *failure) {
    struct job_task *task = container_of(disk_task, struct job_task, task);
    if (task->must_repeat && !failure) {
        task->must_repeat = false;
        disk_submit(task->request->owner->broker->disk, disk_task);
        return;
    }
    if (task->queue)
        after_change(task, database);
    if (failure || task->refusal.code)
        failure_end_request(task->request, failure ? failure : &task->refusal);
    else
        request_end(task->request, 0, NULL, NULL);
    free_task(task);
}

/* Submitting, on the caller's runner */

static void list_visible_queues(struct job_task *task, struct actor *caller,
                                const struct job_viewer *viewer) {
    registry_scope(caller->broker);
    table_for_each (queue, &caller->broker->queues->queues, struct queue, entry)
        if (viewer->may_send(caller, queue_name(queue), queue->hub.name->size))
            buffer_append(&task->visible_queues, &queue->hub.actor.identity.id, sizeof(uint64_t));
}

/* Returns NULL if out of memory. */
static struct job_task *new_task(struct actor *caller, const struct job_task *wanted,
                                 const struct job_viewer *viewer) {
    struct job_task *task = malloc(sizeof *task);
    if (!task)
        return NULL;
    *task = *wanted;
    task->sees_all_jobs = viewer && viewer->is_administrator;
    task->sees_all_queues = !viewer || viewer->is_administrator;
    if (!task->sees_all_queues)
        list_visible_queues(task, caller, viewer);
    if (!task->visible_queues.failed)
        return task;
    free_task(task);
    return NULL;
}

/* The task counts against the caller until it has run, even if its request times out or the caller goes. */
static void submit_for(struct job_task *task, struct request *request) {
    task->request = request_retain(request);
    account_charge(request->owner->account, memory_of(task));
    disk_submit(request->owner->broker->disk, &task->task);
}

static int submit(struct actor *caller, const struct job_task *wanted, const struct job_viewer *viewer,
                  uint64_t deadline, struct request **out, struct fault *fault) {
    struct disk *disk = caller->broker->disk;
    if (!disk_is_in_use(disk))
        return job_not_found(wanted->id, fault);
    struct job_task *task = new_task(caller, wanted, viewer);
    if (!task)
        return fault_no_memory(fault);
    int error = account_check(caller->account, memory_of(task), fault);
    if (error || (error = disk_start(disk, fault)) ||
        (error = request_begin_work(caller, deadline, out, fault))) {
        free_task(task);
        return error;
    }
    (*out)->awaited_job = task->waits ? task->id : 0;
    if (task->waits)
        waiters_prepare(*out);
    submit_for(task, *out);
    return 0;
}

int job_query(struct actor *caller, uint64_t id, int64_t wait_ms, const struct job_viewer *viewer,
              struct request **out, struct fault *fault) {
    return submit(caller, &(struct job_task){.task.finish = finish_query, .id = id, .waits = wait_ms != 0},
                  viewer, wait_ms ? deadline_after(clock_now(), wait_ms) : NEVER, out, fault);
}

void job_check_wait(struct request *request, const struct job_viewer *viewer) {
    struct job_task wanted = {.task.finish = finish_check, .id = request->awaited_job};
    struct job_task *task = disk_start(request->owner->broker->disk, &(struct fault){0})
                                ? NULL
                                : new_task(request->owner, &wanted, viewer);
    if (task)
        submit_for(task, request);
    else
        request_end(request, ISO_E_LIMIT, NULL, NULL);
}

int job_command(struct actor *caller, uint64_t id, enum job_command command, const struct job_viewer *viewer,
                struct request **out, struct fault *fault) {
    struct job_task wanted = {
        .task = {.write = write_command, .finish = finish_command}, .id = id, .command = command};
    return submit(caller, &wanted, viewer, NEVER, out, fault);
}
