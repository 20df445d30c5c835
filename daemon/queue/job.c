#include "daemon/queue/job.h"

#include "daemon/base/block_cache.h"
#include "daemon/delivery/stream.h"

struct job *job_new(struct queue *queue, uint64_t id, uint32_t attempt) {
    struct job *job = block_cache_alloc(sizeof *job);
    struct request *call = job ? request_new_for_proxy(&queue->hub.actor, queue->hub.name) : NULL;
    if (!call) {
        free(job);
        return NULL;
    }
    *job = (struct job){.queue = queue, .id = id, .attempt = attempt, .call = call};
    list_init(&job->link);
    call->tag = (uintptr_t)job;
    call->port = queue->intake_port->id;
    call->job_id = id;
    call->attempt = attempt;
    return job;
}

void job_free(struct job *job) {
    if (job->call)
        request_release(job->call);
    message_free(job->result);
    message_free(job->progress);
    free(job->error);
    block_cache_free(job, sizeof *job);
}

bool job_is_running(struct queue *queue, uint64_t id) {
    lock_scope(queue_lock(queue));
    const struct job *job = job_find(queue, id);
    return job && job->state != JOB_IN_WINDOW;
}

static size_t memory_of(const struct job *job) {
    return sizeof *job + sizeof(struct request) + (job->result ? message_own_cost(job->result) : 0) +
           (job->progress ? message_own_cost(job->progress) : 0);
}

static void set_job_bytes(struct queue *queue, size_t bytes) {
    assert(lock_is_held(queue_lock(queue)));
    account_update(queue->hub.actor.account, queue->job_bytes, bytes);
    queue->job_bytes = bytes;
}

void job_add(struct job *job) {
    table_add(&job->queue->jobs, &job->entry, hash_id(job->id));
    set_job_bytes(job->queue, job->queue->job_bytes + memory_of(job));
}

void job_remove(struct job *job) {
    struct queue *queue = job->queue;
    if (job->call)
        job_end_call(job);
    list_remove(&job->link);
    queue->running_count -= job->state != JOB_IN_WINDOW;
    queue->unsaved_failures -= job->state == JOB_ENDING && job->outcome != ATTEMPT_SUCCEEDED;
    table_remove(&queue->jobs, &job->entry);
    set_job_bytes(queue, queue->job_bytes - memory_of(job));
}

void job_set_state(struct job *job, enum job_state state) {
    struct queue *queue = job->queue;
    assert(lock_is_held(queue_lock(queue)) && job->state != JOB_ENDING);
    queue->running_count -= job->state != JOB_IN_WINDOW;
    queue->running_count += state != JOB_IN_WINDOW;
    queue->unsaved_failures += state == JOB_ENDING && job->outcome != ATTEMPT_SUCCEEDED;
    job->state = state;
    list_remove(&job->link);
    if (state == JOB_RUNNING)
        list_append(&queue->running, &job->link);
}

void job_set_result(struct job *job, struct message *result) {
    size_t others = job->queue->job_bytes - memory_of(job);
    job->result = result;
    set_job_bytes(job->queue, others + memory_of(job));
}

int job_take_progress(struct request *call, struct value part, struct fault *fault) {
    struct queue *queue = queue_of(call->owner);
    struct account *worker = call->callee->account;
    int error = check_durable_value(part, fault);
    if (error || (account_is_quota(worker) && (error = account_check(worker, part.size, fault))))
        return error;
    struct message *progress = message_new(part, NULL, 0);
    if (!progress)
        return fault_no_memory(fault);
    if (account_is_quota(worker))
        message_charge_to(progress, worker);
    lock_scope(queue_lock(queue));
    if (request_has_ended(call)) {
        message_free(progress);
        return stream_refuse_cancelled(fault);
    }
    struct job *job = job_of(call);
    size_t others = queue->job_bytes - memory_of(job);
    message_free(job->progress);
    job->progress = progress;
    set_job_bytes(queue, others + memory_of(job));
    return 0;
}

void job_put_progress(struct queue *queue, uint64_t id, struct buffer *out) {
    lock_scope(queue_lock(queue));
    const struct job *job = job_find(queue, id);
    if (!job || !job->progress)
        return;
    write_text(out, "progress");
    value_flatten(out, message_value(job->progress));
}

bool job_end_call(struct job *job) {
    bool was_delivered = request_end_for_proxy(job->call);
    request_release(job->call);
    job->call = NULL;
    return was_delivered;
}
