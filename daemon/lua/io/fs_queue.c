/* Jobs run on the scheduler's workers, which declare that they will block, and so do not count against the
 * maximum number of workers.
 *
 * A restart or a reload makes a new isolate of the same name, whose jobs must come after the old isolate's.
 * So before an isolate's first job, an empty marker job is appended to each such predecessor's queue, and the
 * first job waits for those markers. A job only ever waits for older jobs, so there can be no cycle. */
#include "daemon/lua/io/fs_queue.h"

#include "daemon/isolate/reload.h"
#include "daemon/lua/launcher.h"

#include <stdlib.h>

enum { MAX_TASKS = 32 };

struct fs_queue {
    struct isolate *isolate; /* retained */
    _Atomic size_t reserved; /* bytes, for the results of all its jobs */

    /* Under the fs_scheduler's lock. */
    struct list jobs, finished;
    struct list busy_link;  /* in `busy`, while it has jobs */
    struct list ready_link; /* in `ready`, while its first job waits for a task */
    uint64_t seen_reloads;
    bool is_scheduled; /* ready or running */
    bool is_abandoned;
    bool is_covered; /* another queue of its name waits for this one, so successors need wait only for that */
};

/* What all queues share. Up to MAX_TASKS tasks take turns at the queues that are ready. */
struct fs_scheduler {
    struct lock lock;
    struct list busy, ready;
    uint64_t reloads; /* counts the jobs submitted by new code whose reload may still fail */
    struct fs_task {
        struct task task;
        struct fs_scheduler *fs;
    } tasks[MAX_TASKS];
    uint64_t tasks_in_use; /* a bit for each */
};

struct fs_scheduler *fs_scheduler_new(void) {
    struct fs_scheduler *fs = malloc(sizeof *fs);
    if (!fs)
        return NULL;
    *fs = (struct fs_scheduler){.lock = LOCK_INITIALIZER(LOCK_FILE_QUEUES), .reloads = 1};
    list_init(&fs->busy);
    list_init(&fs->ready);
    return fs;
}

static struct fs_scheduler *fs_scheduler_of(const struct fs_queue *queue) {
    return queue->isolate->actor.broker->fs_scheduler;
}

static struct account *account_of(const struct fs_queue *queue) {
    return queue->isolate->actor.account;
}

struct fs_queue *fs_queue_new(struct isolate *isolate) {
    struct fs_queue *queue = malloc(sizeof *queue);
    if (!queue)
        return NULL;
    *queue = (struct fs_queue){.isolate = isolate};
    actor_retain(&isolate->actor);
    list_init(&queue->jobs);
    list_init(&queue->finished);
    return queue;
}

struct isolate *fs_job_isolate(const struct fs_job *job) {
    return job->queue->isolate;
}

int fs_job_reserve(struct fs_job *job, uint64_t capacity, struct fault *fault) {
    struct fs_queue *queue = job->queue;
    size_t limit = queue->isolate->memory_limit;
    if (capacity > limit)
        return fault_set(fault, ISO_E_TOO_LARGE,
                         "it is larger than the isolate's memory (isolate_memory, %zu bytes)", limit);
    size_t extra = capacity - job->reserved;
    if (relaxed_load(&queue->reserved) + extra > limit)
        return fault_set(fault, ISO_E_LIMIT,
                         "the reads under way would pass the isolate's memory (isolate_memory, %zu bytes)",
                         limit);
    int error = account_check(account_of(queue), extra, fault);
    if (error)
        return error;
    uint8_t *data = realloc(job->result.data, capacity);
    if (!data)
        return fault_no_memory(fault);
    job->result.data = data;
    job->reserved = job->result.capacity = capacity;
    relaxed_add(&queue->reserved, extra);
    account_charge(account_of(queue), extra);
    return 0;
}

static void free_job(struct fs_job *job) {
    relaxed_add(&job->queue->reserved, -job->reserved);
    account_refund(account_of(job->queue), job->reserved);
    free(job->result.data);
    free(job);
}

void fs_job_finish(struct fs_job *job) {
    struct fs_scheduler *fs = fs_scheduler_of(job->queue);
    lock_acquire(&fs->lock);
    list_remove(&job->link);
    lock_release(&fs->lock);
    free_job(job);
}

static void free_if_done(struct fs_queue *queue) {
    if (!queue->is_abandoned || !list_is_empty(&queue->jobs))
        return;
    assert(!queue->is_scheduled && !relaxed_load(&queue->reserved));
    actor_release(&queue->isolate->actor);
    free(queue);
}

void fs_queue_abandon(struct fs_queue *queue) {
    lock_scope(&fs_scheduler_of(queue)->lock);
    queue->is_abandoned = true;
    list_for_each (job, &queue->finished, struct fs_job, link)
        free_job(job);
    /* Until now these jobs were charged to the isolate. */
    list_for_each (job, &queue->jobs, struct fs_job, link)
        account_charge(account_of(queue), job->size);
    free_if_done(queue);
}

static bool make_ready(struct fs_queue *queue) {
    assert(lock_is_held(&fs_scheduler_of(queue)->lock));
    const struct fs_job *first = list_first(&queue->jobs, struct fs_job, link);
    if (queue->is_scheduled || !first || first->blockers)
        return false;
    queue->is_scheduled = true;
    list_append(&fs_scheduler_of(queue)->ready, &queue->ready_link);
    return true;
}

static void run_jobs(struct task *task);

static void schedule(struct fs_queue *queue) {
    struct fs_scheduler *fs = fs_scheduler_of(queue);
    int index = __builtin_ctzll(~fs->tasks_in_use);
    if (!make_ready(queue) || index == MAX_TASKS)
        return;
    fs->tasks_in_use |= UINT64_C(1) << index;
    fs->tasks[index] = (struct fs_task){{.run = run_jobs}, fs};
    scheduler_submit(&queue->isolate->actor.broker->scheduler, &fs->tasks[index].task, RUN_QUEUE_WOKEN);
}

static void complete_job(struct fs_job *job) {
    struct fs_queue *queue = job->queue;
    list_remove(&job->link);
    if (job->unblocks && --job->unblocks->blockers == 0)
        schedule(job->unblocks->queue);
    if (queue->is_abandoned)
        account_refund(account_of(queue), job->size);
    if (queue->is_abandoned || !job->request)
        free_job(job);
    else
        list_append(&queue->finished, &job->link);
    if (list_is_empty(&queue->jobs))
        list_remove(&queue->busy_link);
    queue->is_scheduled = false;
    make_ready(queue);
    free_if_done(queue);
}

/* It releases the lock while the job runs. */
static void run_job(struct fs_scheduler *fs, struct fs_job *job) {
    assert(lock_is_held(&fs->lock));
    struct request *request = job->request;
    struct fault fault;
    lock_release(&fs->lock);
    int error = job->run(job, &fault);
    lock_acquire(&fs->lock);
    complete_job(job);
    lock_release(&fs->lock);
    request_end(request, error, NULL, error ? strdup(fault.text) : NULL);
    request_release(request);
    lock_acquire(&fs->lock);
}

static void run_jobs(struct task *task) {
    struct fs_task *self = container_of(task, struct fs_task, task);
    struct fs_scheduler *fs = self->fs;
    scheduler_expect_block();
    lock_scope(&fs->lock);
    for (struct list *link; (link = list_pop(&fs->ready));) {
        struct fs_queue *queue = container_of(link, struct fs_queue, ready_link);
        struct fs_job *job = container_of(queue->jobs.next, struct fs_job, link);
        if (job->run)
            run_job(fs, job);
        else
            complete_job(job);
    }
    fs->tasks_in_use &= ~(UINT64_C(1) << (self - fs->tasks));
}

static void append(struct fs_queue *queue, struct fs_job *job) {
    assert(lock_is_held(&fs_scheduler_of(queue)->lock));
    if (list_is_empty(&queue->jobs))
        list_append(&fs_scheduler_of(queue)->busy, &queue->busy_link);
    job->queue = queue;
    list_append(&queue->jobs, &job->link);
}

static bool precedes(const struct fs_queue *other, const struct fs_queue *queue) {
    struct isolate *isolate = other->isolate;
    return other != queue && !other->is_covered &&
           (isolate_has_ended(isolate) || relaxed_load(&isolate->reload_step) == RELOAD_FROZEN) &&
           strcmp(isolate->actor.name, queue->isolate->actor.name) == 0;
}

static void add_dependency(struct fs_job *job, struct fs_job *blocker) {
    blocker->unblocks = job;
    job->blockers++;
}

/* The first predecessor's marker waits for all the others, so later successors wait for only one queue. */
static bool wait_for_predecessors(struct fs_queue *queue, struct fs_job *job) {
    struct fs_job *first = NULL;
    list_for_each (other, &fs_scheduler_of(queue)->busy, struct fs_queue, busy_link) {
        if (!precedes(other, queue))
            continue;
        struct fs_job *marker = calloc(1, sizeof *marker);
        if (!marker)
            return false;
        append(other, marker);
        other->is_covered = first != NULL;
        if (first)
            add_dependency(first, marker);
        else
            first = marker;
    }
    if (first)
        add_dependency(job, first);
    return true;
}

static int enqueue(struct fs_queue *queue, struct fs_job *job, struct fault *fault) {
    struct fs_scheduler *fs = fs_scheduler_of(queue);
    lock_scope(&fs->lock);
    /* An ended isolate may add no job, because its successor may already have looked for predecessors. */
    if (isolate_has_ended(queue->isolate))
        return fault_set(fault, ISO_E_CLOSED, "the isolate has ended");
    /* This repeats after a reload, because if that failed, the old code must wait for the new code's jobs. */
    if (queue->seen_reloads != fs->reloads && !wait_for_predecessors(queue, job))
        return fault_no_memory(fault);
    fs->reloads += relaxed_load(&queue->isolate->reload_step) == RELOAD_TAKING_OVER;
    queue->seen_reloads = fs->reloads;
    queue->is_covered = false;
    request_retain(job->request);
    append(queue, job);
    schedule(queue);
    return 0;
}

int fs_queue_submit(struct fs_queue *queue, struct fs_job *job, struct fault *fault) {
    int error = request_new(&queue->isolate->actor, REQUEST_WORK, NULL, 0, &job->request, fault);
    if (error)
        return error;
    request_begin(job->request, NEVER);
    error = enqueue(queue, job, fault);
    if (error)
        request_finish(job->request);
    return error;
}
