/* The saver keeps the retained values (daemon/topic/retained_saving.h) in the database. It loads them when
 * that opens. To spare flash storage, it saves a change only 30 s after the first that is unsaved, or for a
 * backup, or at the stop.
 *
 * A *save* writes the changes that were made before it began. It does that in short batches, so queues and
 * stores commit in between, and it takes the exchange's lock for one value at a time. */
#pragma once

#include "daemon/actor/broker.h"
#include "daemon/disk/disk.h"

struct saver;

/* Call this before disk_open. Returns NULL if out of memory. Use `free` on it after disk_close. */
struct saver *saver_new(struct broker *broker);

/* Call this once nothing can be published, and before disk_close, which waits for the last save. */
void saver_stop(struct saver *saver);

struct save {
    /* The caller sets this. It is called on the disk thread, whether or not the save has succeeded. */
    void (*on_end)(struct save *save);

    struct saver *saver;
    struct disk_task task;
    bool has_begun;
};

/* On any thread, once disk_start has succeeded. Returns false, and does nothing, if nothing is unsaved. */
bool saver_save(struct saver *saver, struct save *save);
