#include "daemon/disk/transaction.h"

#include "daemon/base/clock.h"
#include "daemon/base/log.h"
#include "daemon/disk/file_check.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/param.h>
#include <sys/sysmacros.h>
#include <unistd.h>

enum {
    CHECKPOINT_FRAMES = 1000,
    LOG_LIMIT = 64 << 20,          /* while checkpoints fail, commits are refused past this many bytes */
    LOG_LIMIT_IN_BACKUP = 1 << 30, /* past this, a backup no longer puts checkpoints off */
    LARGEST_RESERVATION = 8 << 20, /* beyond what a commit needs */
    SHORT_OF_SPACE_SECONDS = 10,
};

static uint64_t log_size(const struct database *database) {
    uint64_t frames = database->position.frames;
    return frames ? LOG_HEADER_SIZE + frames * (FRAME_HEADER_SIZE + database->page_size) : 0;
}

/* Files that are deleted or replaced. Writes to them still succeed, but no restart would find those. */

enum whereabouts { IN_PLACE, GONE, TRUNCATED, UNKNOWN };

/* Once a file's times have been read, Linux 6.13 and later update its inode at the next write. On ext4 that
 * made a write and its sync take about 50% longer. */
static int stat_without_times(const char *path, struct stat *status) {
#ifdef STATX_INO
    struct statx found;
    if (statx(AT_FDCWD, path, 0, STATX_INO | STATX_SIZE, &found) == 0) {
        status->st_dev = makedev(found.stx_dev_major, found.stx_dev_minor);
        status->st_ino = found.stx_ino;
        status->st_size = (off_t)found.stx_size;
        return 0;
    }
#endif
    return stat(path, status);
}

static enum whereabouts find_file(const char *path, const struct stat *opened, uint64_t least_size) {
    struct stat status;
    if (stat_without_times(path, &status))
        return errno == ENOENT || errno == ENOTDIR ? GONE : UNKNOWN;
    if (status.st_ino != opened->st_ino || status.st_dev != opened->st_dev)
        return GONE;
    return (uint64_t)status.st_size < least_size ? TRUNCATED : IN_PLACE;
}

static bool has_become_backup(const struct database *database) {
    uint8_t mode;
    return pread(database->file, &mode, 1, JOURNAL_MODE_OFFSET) == 1 && mode == MODE_WITHOUT_LOG;
}

static bool check_in_place(struct database *database) {
    if (database->error.code)
        return false;
    enum whereabouts file =
        find_file(database->path, &database->file_status, (uint64_t)database->file_status.st_size);
    enum whereabouts log = find_file(database->log_path, &database->log_status, log_size(database));
    if (file == GONE || has_become_backup(database)) {
        database_refuse(database,
                        "%s was deleted, moved or replaced while the daemon ran; stop the daemon, and put it "
                        "back or restore a backup",
                        database->path);
    } else if (file == TRUNCATED || log == TRUNCATED) {
        database_set_damaged(database, "it or its log was truncated while the daemon ran");
    } else if (log == GONE) {
        /* SQLite still has the log open, and this is the last chance to save what is in it. */
        sqlite3_wal_checkpoint_v2(database->sqlite, "main", SQLITE_CHECKPOINT_PASSIVE, NULL, NULL);
        database_refuse(database,
                        "%s was deleted, moved or replaced while the daemon ran; restart the daemon",
                        database->log_path);
    }
    return !database->error.code;
}

/* The manifest */

static int on_commit(void *argument, sqlite3 *sqlite, const char *name, int frames) {
    (void)sqlite, (void)name;
    struct database *database = argument;
    database->position.frames = (uint64_t)frames;
    return SQLITE_OK;
}

void database_note_queue_names(struct database *database) {
    database->have_names_changed = true;
}

/* After a crash, the end of the log may be only in the page cache, from a sync that failed. Linux does not
 * try to write that again, and a power cut would then also cost every commit that came after it. So nothing
 * is added to a log that an earlier daemon has left. */
void database_prepare_for_writes(struct database *database) {
    sqlite3_wal_hook(database->sqlite, on_commit, database); /* in place of SQLite's own checkpoints */
    database->needs_checkpoint = database->position.frames;
    database->checkpointed_epoch = database->position.epoch; /* at the latest after that checkpoint */
    database->is_epoch_over = true;
    database->reserved_size = (uint64_t)database->file_status.st_size;
}

/* If this fails, the next commit tries again. A capture is synced, since a daemon that knew nothing of it
 * would confirm publishes that it has not stored. */
void database_record_names(struct database *database) {
    scoped_buffer names = {0};
    scoped_rows rows = database_query(
        database, "SELECT name || ifnull(' ' || capture, ''), capture NOTNULL FROM queues", SQL_NULL);
    bool has_capture = false;
    while (database_next_row(database, rows)) {
        struct column_bytes line = column_bytes(database, rows, 0);
        has_capture |= column_number(rows, 1);
        buffer_append(&names, line.bytes, line.size);
        buffer_append_text(&names, "\n");
    }
    database->have_names_changed = database->error.code || names.failed ||
                                   !manifest_write_names(&database->manifest, &names) ||
                                   (has_capture && !manifest_sync(&database->manifest));
}

/* Checkpoints */

bool database_checkpoint(struct database *database, int mode) {
    if (!check_in_place(database))
        return false;
    database->checkpoints++;
    database->is_epoch_over = true;
    if (database_check(database, sqlite3_wal_checkpoint_v2(database->sqlite, "main", mode, NULL, NULL))) {
        database->position.frames = database->failed_checkpoint = 0;
        database->checkpointed_epoch = database->position.epoch;
        database->needs_checkpoint = false;
    } else {
        database->failed_checkpoint = database->position.frames;
        database->needs_checkpoint |= log_size(database) >= LOG_LIMIT;
    }
    /* A checkpoint sets the file's size, which frees the blocks that were reserved past its end. */
    fstat(database->file, &database->file_status);
    database->reserved_size = (uint64_t)database->file_status.st_size;
    return !database->error.code;
}

bool database_is_short_of_space(const struct database *database) {
    return clock_coarse() < database->short_of_space_until;
}

/* On a full disk the log cannot grow, so it starts again after every commit. */
static bool is_checkpoint_due(const struct database *database) {
    uint64_t frames = database->position.frames - database->failed_checkpoint, now = clock_coarse();
    if (database->is_epoch_over) /* nothing has been committed since the last try */
        return false;
    if (now < database->snapshot.kept_until && log_size(database) < LOG_LIMIT_IN_BACKUP)
        return false;
    return frames >= CHECKPOINT_FRAMES || database_is_short_of_space(database);
}

void database_checkpoint_if_due(struct database *database) {
    struct fault fault;
    bool has_failed_before = database->failed_checkpoint;
    if (is_checkpoint_due(database))
        database_checkpoint(database, SQLITE_CHECKPOINT_PASSIVE);
    if (database_take_error(database, &fault) && !has_failed_before && !database->damage.code)
        log_warning("the log of the state cannot be emptied, and grows for now: %s", fault.text);
}

/* Commits */

static bool allocate_up_to(struct database *database, uint64_t size) {
    off_t start = (off_t)database->reserved_size;
    if (fallocate(database->file, FALLOC_FL_KEEP_SIZE, start, (off_t)size - start) &&
        (errno == ENOSPC || errno == EDQUOT))
        return false;
    database->reserved_size = size; /* also on a file system that cannot reserve */
    return true;
}

/* Gives the database file its disk blocks before the log gets the pages. Otherwise a disk that the queues had
 * filled would stay full: no checkpoint would fit, and so neither would the commits that remove jobs. */
static void reserve_space(struct database *database, uint64_t size) {
    if (size > database->reserved_size &&
        !allocate_up_to(database, size + MIN(size / 8, LARGEST_RESERVATION)) &&
        !allocate_up_to(database, size))
        database_fail_on(database, "write", database->path);
}

/* A commit syncs only the log. But whoever has just made, copied or moved the state folder has probably
 * synced nothing, and a power cut would take the database or the folder from under that log. SQLite syncs the
 * folder for a new log too, but ignores any error. A parent that cannot be opened is no reason to refuse
 * commits. */
static void sync_location(struct database *database) {
    int parent = openat(database->folder, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int descriptors[] = {database->file, database->folder, parent};
    for (size_t index = 0; !database->error.code && index < sizeof descriptors / sizeof *descriptors; index++)
        if (descriptors[index] >= 0 && fsync(descriptors[index]) && errno != EINVAL)
            database_fail_on(database, "sync", database->path);
    database->is_location_synced = !database->error.code;
    if (parent >= 0)
        close(parent);
}

void database_begin(struct database *database) {
    database->is_disk_full = false;
    check_in_place(database);
    if (database->needs_checkpoint)
        database_checkpoint(database, SQLITE_CHECKPOINT_PASSIVE);
    if (!database->is_location_synced)
        sync_location(database);
    database_run(database, "BEGIN", SQL_NULL);
}

static void write_next_epoch(struct database *database) {
    database_run(database, "REPLACE INTO counters VALUES ('epoch', ?), ('checkpointed_epoch', ?)",
                 sql_integer(database->position.epoch + 1), sql_integer(database->checkpointed_epoch));
}

static void note_next_epoch(struct database *database) {
    database->position.epoch++;
    database->is_epoch_over = false;
}

/* After some errors SQLite has rolled back by itself. Otherwise that takes a little memory, and this waits
 * for it, since the next batch must not see what was refused. */
static void roll_back(struct database *database) {
    while (!sqlite3_get_autocommit(database->sqlite) &&
           sqlite3_exec(database->sqlite, "ROLLBACK", NULL, NULL, NULL) == SQLITE_NOMEM)
        usleep(1000);
}

/* A commit whose sync has failed is whole in the log, and a start after a crash would take it, though its
 * senders were refused. This writes a harmless commit over its first frame, even if that sync fails too. */
static void overwrite_failed_commit(struct database *database) {
    write_next_epoch(database);
    if (!database->error.code)
        note_next_epoch(database);
    database->error.code = 0;
}

static void clean_up(struct database *database, bool has_tried_to_commit) {
    roll_back(database);
    if (database->damage.code)
        return;
    if (database->is_disk_full) {
        database->short_of_space_until = clock_coarse() + SHORT_OF_SPACE_SECONDS * SECOND;
        database_checkpoint(database, SQLITE_CHECKPOINT_PASSIVE);
        database->error.code = 0;
    }
    if (has_tried_to_commit)
        overwrite_failed_commit(database);
}

int database_commit(struct database *database, struct fault *fault) {
    bool begins_epoch = database->is_epoch_over;
    if (begins_epoch)
        write_next_epoch(database);
    uint64_t page_count = database_number(database, "PRAGMA page_count");
    uint64_t free_pages = database_number(database, "PRAGMA freelist_count");
    reserve_space(database, page_count * database->page_size);
    bool tries_to_commit = !database->error.code;
    database_run(database, "COMMIT", SQL_NULL);
    check_in_place(database);
    int error = database_take_error(database, fault);
    if (error) {
        clean_up(database, tries_to_commit);
        return error;
    }
    if (begins_epoch)
        note_next_epoch(database);
    database->is_vacuum_stalled = false;
    database->page_count = page_count;
    database->free_pages = free_pages;
    manifest_write_position(&database->manifest, database->position);
    if (database->have_names_changed)
        database_record_names(database);
    database->error.code = 0;
    return 0;
}
