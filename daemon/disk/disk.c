#include "daemon/disk/disk.h"

#include "daemon/base/block_cache.h"
#include "daemon/base/lock.h"
#include "daemon/base/log.h"
#include "daemon/base/thread.h"
#include "daemon/disk/purge.h"
#include "daemon/disk/state_folder.h"
#include "daemon/disk/transaction.h"
#include "daemon/disk/vacuum.h"
#include "proto/spin_budget.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct disk {
    struct lock lock;

    /* Under the lock. */
    struct list waiting;
    struct condition has_work, is_idle;
    atomic_bool has_waiting; /* a hint that `waiting` is not empty, for use without the lock */
    uint64_t finished_batches;
    pthread_t thread;
    bool has_thread, is_sleeping, has_batch, is_closing, has_idle_waiter, is_in_use, is_damaged;
    bool is_handed_over;      /* disk_open has finished, so the disk thread may use the database */
    struct fault unavailable; /* why the database is not open; its code may be 0 */
    struct disk_stats stats;  /* `is_usable` tells only of the last batch that wrote or failed */

    /* Only the disk thread uses these, or the main thread in disk_open and once that thread has ended. */
    struct list batch, summaries;
    struct database database;
    struct vacuum vacuum;
    struct spin_budget spin_budget;
    struct list loaders;
    int folder_lock;         /* a descriptor, or -1 */
    struct fault last_error; /* what the log last said, or a code of 0 once a commit has succeeded */

    char folder[PATH_MAX];
};

struct disk *disk_new(const char *folder) {
    struct disk *disk = calloc(1, sizeof *disk);
    if (!disk)
        return NULL;
    lock_init(&disk->lock, LOCK_DISK);
    list_init(&disk->waiting);
    list_init(&disk->batch);
    list_init(&disk->loaders);
    list_init(&disk->summaries);
    disk->folder_lock = -1;
    disk->stats.is_usable = true;
    snprintf(disk->folder, sizeof disk->folder, "%s", folder);
    return disk;
}

void disk_free(struct disk *disk) {
    assert(!disk || (list_is_empty(&disk->waiting) && !disk->database.sqlite));
    free(disk);
}

const char *disk_folder(const struct disk *disk) {
    return disk->folder;
}

/* Opening */

/* The log gets each problem once, however many batches it fails, and then its end. */
static void log_outcome(struct disk *disk, const struct fault *failure) {
    if (failure && (!disk->last_error.code || strcmp(failure->text, disk->last_error.text) != 0))
        log_error("nothing can be stored: %s", failure->text);
    else if (!failure && disk->last_error.code)
        log_notice("the state in %s can be written again", disk->folder);
    if (failure)
        disk->last_error = *failure;
    else
        disk->last_error.code = 0;
}

static void set_availability(struct disk *disk, const struct fault *failure) {
    lock_scope(&disk->lock);
    disk->is_in_use = true;
    disk->is_damaged = disk->database.damage.code;
    disk->unavailable = failure ? *failure : (struct fault){0};
}

void disk_add_loader(struct disk *disk, struct disk_loader *loader) {
    list_append(&disk->loaders, &loader->link);
}

static int open_database(struct disk *disk, struct fault *fault) {
    int error = state_folder_prepare(disk->folder, &disk->folder_lock, fault);
    if (!error)
        error = database_open(&disk->database, disk->folder, disk->folder_lock, fault);
    list_for_each (loader, &disk->loaders, struct disk_loader, link)
        if (!error && (error = loader->load(loader, &disk->database, fault)))
            database_abandon(&disk->database);
    return error;
}

/* Every batch tries again, so the daemon recovers by itself, unless the database is damaged. */
static int ensure_open(struct disk *disk, struct fault *fault) {
    if (disk->database.damage.code)
        return disk_check(disk, fault);
    if (disk->database.sqlite)
        return 0;
    int error = open_database(disk, fault);
    if (error == ISO_E_EXISTS)
        error = fault->code = ISO_E_FAILED;
    set_availability(disk, error ? fault : NULL);
    return error;
}

static int report_unavailable(struct disk *disk, struct fault *fault) {
    list_for_each (loader, &disk->loaders, struct disk_loader, link)
        if (loader->on_unavailable(loader, fault))
            return fault->code;
    return 0;
}

static int open_existing(struct disk *disk, struct fault *fault) {
    if (!*disk->folder)
        return 0;
    if (state_folder_lock(disk->folder, &disk->folder_lock, fault) == ISO_E_EXISTS)
        return ISO_E_EXISTS;
    if (!database_exists(disk->folder))
        return 0;
    int error = open_database(disk, fault);
    set_availability(disk, error ? fault : NULL);
    log_outcome(disk, error ? fault : NULL);
    return error ? report_unavailable(disk, fault) : 0;
}

/* Loading the first queue starts the disk thread, which must not purge or vacuum while others are read. */
int disk_open(struct disk *disk, struct fault *fault) {
    int error = open_existing(disk, fault);
    lock_scope(&disk->lock);
    disk->is_handed_over = true;
    condition_signal(&disk->has_work);
    return error;
}

/* Batches */

static void write_all(struct disk *disk, struct list *tasks, bool *has_begun) {
    list_for_each (task, tasks, struct disk_task, link) {
        if (!task->write)
            continue;
        if (!*has_begun)
            database_begin(&disk->database);
        *has_begun = true;
        task->write(task, &disk->database);
    }
}

static void close_if_damaged(struct disk *disk) {
    const struct fault *damage = &disk->database.damage;
    if (!damage->code || !disk->database.sqlite)
        return;
    database_abandon(&disk->database);
    set_availability(disk, damage);
    log_outcome(disk, damage);
}

static bool needs_database(struct disk *disk) {
    list_for_each (task, &disk->batch, struct disk_task, link)
        if (!task->needs_no_database)
            return true;
    return false;
}

static void count_batch(struct disk *disk, uint64_t began, bool has_failed) {
    uint64_t duration = clock_now() - began;
    lock_scope(&disk->lock);
    disk->stats.commits += !has_failed;
    disk->stats.failures += has_failed;
    disk->stats.commit_time += duration;
    disk->stats.is_usable = !has_failed;
}

static void run_batch(struct disk *disk) {
    struct list *batch = &disk->batch;
    struct fault fault;
    bool has_begun = false;
    uint64_t began = clock_now();
    int error = needs_database(disk) ? ensure_open(disk, &fault) : 0;
    if (!error) {
        write_all(disk, batch, &has_begun);
        write_all(disk, &disk->summaries, &has_begun);
        error = has_begun ? database_commit(&disk->database, &fault) : 0;
    }
    if (error || has_begun) {
        count_batch(disk, began, error);
        log_outcome(disk, error ? &fault : NULL);
    }
    for (struct list *link; (link = list_pop(&disk->summaries)) || (link = list_pop(batch));) {
        struct disk_task *task = container_of(link, struct disk_task, link);
        task->finish(task, error ? NULL : &disk->database, error ? &fault : NULL);
        disk->database.error.code = 0;
    }
    if (!error && disk->database.sqlite && !disk->database.damage.code)
        database_checkpoint_if_due(&disk->database);
    close_if_damaged(disk);
}

/* With the lock held, which it releases meanwhile. */
static void take_vacuum_step(struct disk *disk) {
    lock_release(&disk->lock);
    vacuum_step(&disk->vacuum, &disk->database);
    close_if_damaged(disk);
    lock_acquire(&disk->lock);
}

/* With the lock held. Returns false once the disk is closing and no task is left. */
static bool wait_for_work(struct disk *disk) {
    while (list_is_empty(&disk->waiting) && !disk->is_closing) {
        if (disk->has_idle_waiter)
            condition_signal(&disk->is_idle);
        disk->is_sleeping = true;
        bool is_woken =
            condition_wait(&disk->has_work, &disk->lock, vacuum_next_time(&disk->vacuum, &disk->database));
        disk->is_sleeping = false;
        if (!is_woken && list_is_empty(&disk->waiting))
            take_vacuum_step(disk);
    }
    return !list_is_empty(&disk->waiting);
}

/* A sender that waits for each commit sends its next job within microseconds, and on a fast disk the time to
 * wake this thread is a large part of that of the sync. */
static void spin_for_work(struct disk *disk, uint64_t began) {
    if (relaxed_load(&disk->has_waiting) || !spin_budget_allows(&disk->spin_budget, began))
        return;
    uint64_t now = began;
    while (!relaxed_load(&disk->has_waiting) && now - began < SPIN_MAX_NS) {
        sched_yield(); /* the sender may be waiting for this processor */
        now = clock_now();
    }
    /* A longer spin has lost the processor to other work, and has cost more than it saved. */
    bool has_paid = relaxed_load(&disk->has_waiting) && now - began < SPIN_MAX_NS;
    spin_budget_record(&disk->spin_budget, has_paid ? now : began, now, has_paid);
}

static void *run_thread(void *argument) {
    struct disk *disk = argument;
    pthread_setname_np(pthread_self(), "isoportd-disk");
    lock_acquire(&disk->lock);
    while (!disk->is_handed_over)
        condition_wait(&disk->has_work, &disk->lock, NEVER);
    for (uint64_t idle_since = 0; wait_for_work(disk);) {
        bool is_busy = clock_now() - idle_since < SPIN_MAX_INTERVAL_NS;
        relaxed_store(&disk->has_waiting, false);
        list_move_all(&disk->batch, &disk->waiting);
        disk->has_batch = true;
        lock_release(&disk->lock);
        run_batch(disk);
        idle_since = clock_now();
        if (is_busy)
            spin_for_work(disk, idle_since);
        lock_acquire(&disk->lock);
        disk->has_batch = false;
        disk->finished_batches++;
    }
    lock_release(&disk->lock);
    block_cache_flush_thread();
    return NULL;
}

int disk_start(struct disk *disk, struct fault *fault) {
    lock_scope(&disk->lock);
    if (disk->is_closing)
        return fault_set(fault, ISO_E_CLOSED, "the daemon is stopping, and stores nothing more");
    if (!disk->has_thread && !(disk->has_thread = thread_start(&disk->thread, run_thread, disk)))
        return fault_set(fault, ISO_E_LIMIT, "cannot start a thread for the disk");
    return 0;
}

void disk_close(struct disk *disk) {
    lock_acquire(&disk->lock);
    disk->is_closing = true;
    condition_signal(&disk->has_work);
    lock_release(&disk->lock);
    if (disk->has_thread)
        pthread_join(disk->thread, NULL);
    database_close(&disk->database);
    if (disk->folder_lock >= 0)
        close(disk->folder_lock);
}

void disk_submit_all(struct disk *disk, struct list *tasks) {
    lock_acquire(&disk->lock);
    assert(disk->has_thread && (!disk->is_closing || disk->has_batch));
    list_move_all(&disk->waiting, tasks);
    relaxed_store(&disk->has_waiting, true);
    bool must_wake = disk->is_sleeping;
    disk->is_sleeping = false;
    lock_release(&disk->lock);
    if (must_wake)
        condition_signal(&disk->has_work);
}

void disk_submit(struct disk *disk, struct disk_task *task) {
    DEFINE_LIST(one);
    list_append(&one, &task->link);
    disk_submit_all(disk, &one);
}

void disk_add_summary(struct disk *disk, struct disk_task *task) {
    list_append(&disk->summaries, &task->link);
}

bool disk_is_purging(const struct disk *disk, uint64_t queue_number) {
    return purge_is_pending(&disk->database, queue_number);
}

void disk_add_follow_up(struct disk *disk, struct disk_task *task) {
    list_append(&disk->batch, &task->link);
}

int disk_check(struct disk *disk, struct fault *fault) {
    lock_scope(&disk->lock);
    if (disk->unavailable.code)
        *fault = disk->unavailable;
    return disk->unavailable.code;
}

bool disk_is_damaged(struct disk *disk) {
    lock_scope(&disk->lock);
    return disk->is_damaged;
}

struct disk_stats disk_read_stats(struct disk *disk) {
    lock_scope(&disk->lock);
    struct disk_stats stats = disk->stats;
    stats.is_usable &= !disk->unavailable.code;
    return stats;
}

bool disk_is_in_use(struct disk *disk) {
    lock_scope(&disk->lock);
    return disk->is_in_use;
}

static bool has_tasks(const struct disk *disk) {
    return disk->has_batch || !list_is_empty(&disk->waiting);
}

uint64_t disk_mark(struct disk *disk) {
    lock_scope(&disk->lock);
    return disk->finished_batches +
           3; /* the present batch, the tasks that wait, and those that they submit */
}

bool disk_has_reached(struct disk *disk, uint64_t mark) {
    lock_scope(&disk->lock);
    return !has_tasks(disk) || disk->finished_batches >= mark;
}

void disk_wait_until_idle(struct disk *disk) {
    lock_scope(&disk->lock);
    disk->has_idle_waiter = true;
    while (has_tasks(disk))
        condition_wait(&disk->is_idle, &disk->lock, NEVER);
    disk->has_idle_waiter = false;
}
