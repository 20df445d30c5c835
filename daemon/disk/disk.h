/* The disk thread: the one thread that uses the database, and so the only one that waits for the disk.
 *
 * Any thread may submit a *disk task*. The thread takes all the tasks that wait as one *batch*, runs their
 * `write` functions in one transaction, commits and syncs that, and then runs their `finish` functions. So a
 * sync is shared by all that arrived during the last one. Tasks run in the order of their submission, and a
 * batch is on the disk either whole or not at all. */
#pragma once

#include "daemon/disk/database.h"
#include "proto/list.h"

struct disk;

struct disk_task {
    struct list link;
    /* Optional. It changes the database, and does nothing that a rollback could not undo. It is not called
     * if the database is unavailable. */
    void (*write)(struct disk_task *task, struct database *database);
    /* This is always called, last, with no lock held. If `failure` is NULL, the batch is on the disk, and
     * the task may read `database`. Otherwise nothing was written, and `database` is NULL. The task may
     * free itself, or submit itself again. */
    void (*finish)(struct disk_task *task, struct database *database, const struct fault *failure);
    /* It only has to run on the disk thread, so it is no reason to create the files. */
    bool needs_no_database;
};

/* What must be read from the database before any task runs. After an error, the database is unavailable. */
struct disk_loader {
    int (*load)(struct disk_loader *loader, struct database *database, struct fault *fault);
    /* disk_open calls this if there is a database that it cannot open. `load` may have been called before,
     * and is called again if the database opens later. */
    int (*on_unavailable)(struct disk_loader *loader, struct fault *fault);
    struct list link;
};

/* `folder` is the state folder's absolute path, or empty if there is none. Returns NULL if out of memory. */
struct disk *disk_new(const char *folder);

/* Call this before disk_open. The loaders run in the order in which they were added. */
void disk_add_loader(struct disk *disk, struct disk_loader *loader);

/* Opens the database on this thread, if it exists. Otherwise the first task creates it. This fails only if
 * another daemon holds the folder, or `on_unavailable` fails. Any other problem is logged, and makes tasks
 * fail while it lasts. No task runs before this has returned. */
int disk_open(struct disk *disk, struct fault *fault);

/* Finishes every task, however long that takes, and closes the database. No task may be submitted later. */
void disk_close(struct disk *disk);
void disk_free(struct disk *disk); /* accepts NULL */

/* Any thread may call the rest. */

const char *disk_folder(const struct disk *disk);

/* Starts the thread unless it runs already. This must have succeeded once before a task is submitted. */
int disk_start(struct disk *disk, struct fault *fault);

/* The caller may hold any lock that comes before LOCK_DISK. */
void disk_submit(struct disk *disk, struct disk_task *task);

/* Submits a list of tasks, which are then all in one batch. It empties the list. */
void disk_submit_all(struct disk *disk, struct list *tasks);

/* For a `write` function: adds a task to this batch that writes after all others and finishes before them. */
void disk_add_summary(struct disk *disk, struct disk_task *task);

/* For a `write` function: whether a deleted queue with this number may still have rows (purge.h). */
bool disk_is_purging(const struct disk *disk, uint64_t queue_number);

/* For a `finish` function: adds a task to this batch that only finishes, after all that are in it now. */
void disk_add_follow_up(struct disk *disk, struct disk_task *task);

/* Returns 0, or the error that has kept the database from opening or has shown it to be damaged. */
int disk_check(struct disk *disk, struct fault *fault);

/* Whether that error lasts until the daemon restarts. */
bool disk_is_damaged(struct disk *disk);

struct disk_stats {
    uint64_t commits, failures; /* batches; one that only reads is no commit */
    uint64_t commit_time;       /* for writing and syncing, whether or not that succeeded */
    bool is_usable;             /* the database is available, and the last commit, if any, has succeeded */
};

struct disk_stats disk_read_stats(struct disk *disk);

/* Whether the database is open, or has failed to open. If not, nothing is stored, and a task creates it. */
bool disk_is_in_use(struct disk *disk);

/* disk_has_reached is true for a mark once the tasks that were submitted before disk_mark have finished, and
 * also those that their `finish` functions have submitted. A disk that is never idle still reaches it. The
 * mark UINT64_MAX is reached only while the disk is idle. */
uint64_t disk_mark(struct disk *disk);
bool disk_has_reached(struct disk *disk, uint64_t mark);

/* Whether any task has been submitted and has not finished. */
static inline bool disk_is_busy(struct disk *disk) {
    return !disk_has_reached(disk, UINT64_MAX);
}

/* Waits until every task has finished. Hold no lock. */
void disk_wait_until_idle(struct disk *disk);
