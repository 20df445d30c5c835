#include "daemon/saving/saver.h"

#include "daemon/saving/retained_rows.h"

#include <stdlib.h>

#define SAVE_INTERVAL (30 * SECOND)

/* These bound one batch. At the stop nobody waits behind it, so larger batches save syncs. */
enum { MOST_VALUES = 1024, MOST_BYTES = 1 << 20, FACTOR_AT_STOP = 16 };

struct saver {
    struct broker *broker;
    struct disk_loader loader;
    struct timer timer;
    struct save periodic, last;
    atomic_bool is_periodic_running;
    atomic_bool is_failing; /* the log has said so, and no save has succeeded since */
};

/* Saving */

static void report_failure(struct saver *saver, const struct fault *failure) {
    if (!atomic_exchange(&saver->is_failing, true))
        log_warning("the retained values cannot be saved, so their changes will not survive a restart: %s",
                    failure->text);
}

static void write_batch(struct disk_task *task, struct database *database) {
    struct save *save = container_of(task, struct save, task);
    struct exchange *exchange = save->saver->broker->exchange;
    if (!save->has_begun)
        retained_begin_saving(exchange);
    save->has_begun = true;
    size_t factor = save == &save->saver->last ? FACTOR_AT_STOP : 1, count = 0, bytes = 0;
    struct retained_change change = {0};
    while (count++ < factor * MOST_VALUES && bytes < factor * MOST_BYTES &&
           retained_take_change(exchange, &change)) {
        if (!change.message) {
            database_fail(database, &(struct fault){ISO_E_LIMIT, "out of memory"});
            return;
        }
        retained_rows_write(database, &change);
        bytes += change.message->size;
        message_free(change.message);
    }
}

static void finish_batch(struct disk_task *task, struct database *database, const struct fault *failure) {
    (void)database;
    struct save *save = container_of(task, struct save, task);
    struct saver *saver = save->saver;
    if (retained_end_batch(saver->broker->exchange, !failure) && !failure) {
        disk_submit(saver->broker->disk, task);
        return;
    }
    if (failure)
        report_failure(saver, failure);
    else if (atomic_exchange(&saver->is_failing, false))
        log_notice("the retained values are saved again");
    if (save->on_end)
        save->on_end(save);
}

bool saver_save(struct saver *saver, struct save *save) {
    if (!retained_has_changes(saver->broker->exchange))
        return false;
    *save = (struct save){save->on_end, saver, {.write = write_batch, .finish = finish_batch}, false};
    disk_submit(saver->broker->disk, &save->task);
    return true;
}

/* This starts the disk thread only for a change, so a daemon that retains nothing has none. */
static bool start_and_save(struct saver *saver, struct save *save) {
    struct fault fault;
    if (!retained_has_changes(saver->broker->exchange))
        return false;
    if (!disk_start(saver->broker->disk, &fault))
        return saver_save(saver, save);
    report_failure(saver, &fault);
    return false;
}

/* When to save */

/* If the state folder is known to be unusable, the first try comes at once, so that the log says so early. */
static void on_change(void *context) {
    struct saver *saver = context;
    struct disk *disk = saver->broker->disk;
    bool can_never_save = !*disk_folder(disk) || disk_is_damaged(disk);
    uint64_t now = clock_now();
    if (!relaxed_load(&saver->is_failing) && (can_never_save || disk_check(disk, &(struct fault){0})))
        timer_arm(&saver->broker->timers, &saver->timer, now);
    else if (!can_never_save)
        timer_arm(&saver->broker->timers, &saver->timer, now + SAVE_INTERVAL);
}

/* What could not be saved is tried again, and so is what has changed if the timer found this save running. */
static void end_periodic(struct save *save) {
    struct saver *saver = container_of(save, struct saver, periodic);
    atomic_store(&saver->is_periodic_running, false);
    retained_repeat_on_change(saver->broker->exchange);
}

static void on_timer(struct timer *timer, uint64_t now) {
    (void)now;
    struct saver *saver = container_of(timer, struct saver, timer);
    if (!atomic_exchange(&saver->is_periodic_running, true) && !start_and_save(saver, &saver->periodic))
        end_periodic(&saver->periodic);
}

/* Loading */

static int load(struct disk_loader *loader, struct database *database, struct fault *fault) {
    struct broker *broker = container_of(loader, struct saver, loader)->broker;
    int error = retained_rows_load(database, broker->exchange, disk_folder(broker->disk), fault);
    if (!error)
        retained_set_unread(broker->exchange, false);
    return error;
}

/* A database that is damaged is never opened again. */
static int on_unavailable(struct disk_loader *loader, struct fault *fault) {
    (void)fault;
    struct broker *broker = container_of(loader, struct saver, loader)->broker;
    retained_set_unread(broker->exchange, !disk_is_damaged(broker->disk));
    return 0;
}

struct saver *saver_new(struct broker *broker) {
    struct saver *saver = malloc(sizeof *saver);
    if (!saver)
        return NULL;
    *saver = (struct saver){.broker = broker,
                            .loader = {.load = load, .on_unavailable = on_unavailable},
                            .timer.on_expiry = on_timer,
                            .periodic.on_end = end_periodic};
    disk_add_loader(broker->disk, &saver->loader);
    retained_set_on_change(broker->exchange, on_change, saver);
    return saver;
}

void saver_stop(struct saver *saver) {
    retained_set_on_change(saver->broker->exchange, NULL, NULL);
    timer_cancel(&saver->broker->timers, &saver->timer);
    start_and_save(saver, &saver->last);
}
