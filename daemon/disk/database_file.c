#include "daemon/disk/database_file.h"

#include "daemon/base/clock.h"
#include "daemon/disk/content_check.h"
#include "daemon/disk/file_check.h"
#include "daemon/disk/purge.h"
#include "daemon/disk/state_folder.h"
#include "daemon/disk/transaction.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

/* With an exclusive lock, SQLite keeps the index of its log in memory, and a commit takes no file lock.
 * Debian builds SQLite to overwrite what is deleted, which would write every job a second time. */
#define CONNECTION_SETTINGS                                                                    \
    "PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = FULL; PRAGMA secure_delete = OFF; " \
    "PRAGMA temp_store = MEMORY; PRAGMA journal_size_limit = 16777216;"

/* The connection takes no file locks, since lock_file has taken a better one. */
static void connect_to(struct database *database, const char *path) {
    if (database->error.code)
        return;
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX;
    if (!database_check(database, sqlite3_open_v2(path, &database->sqlite, flags, "unix-none")))
        return;
    sqlite3_extended_result_codes(database->sqlite, true);
    sqlite3_db_config(database->sqlite, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    if (sqlite3_db_readonly(database->sqlite, "main")) /* SQLite falls back to that after any error */
        database_check(database, SQLITE_READONLY);
    database_run_script(database, CONNECTION_SETTINGS);
}

static void disconnect(struct database *database) {
    database_free_statements(database);
    sqlite3_close(database->sqlite);
    database->sqlite = NULL;
}

/* Creating */

static bool has_bytes(const char *folder, const char *name) {
    char path[PATH_MAX];
    struct stat status;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return lstat(path, &status) == 0 && status.st_size > 0;
}

/* An empty file proves nothing: a power cut can leave one before the database's name has been synced. */
static const char *find_remains(const char *folder) {
    return has_bytes(folder, LOG_FILE) ? LOG_FILE : has_bytes(folder, MANIFEST_FILE) ? MANIFEST_FILE : NULL;
}

static bool is_missing(const char *path) {
    return lstat(path, &(struct stat){0}) && (errno == ENOENT || errno == ENOTDIR);
}

bool database_exists(const char *folder) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/" DATABASE_FILE, folder);
    return !is_missing(path) || find_remains(folder);
}

/* Makes a database of format 0, which has no tables. It gets its name only when it is whole and synced, so a
 * file of that name that is empty has been damaged. */
static void create(struct database *database) {
    char draft[sizeof database->path + sizeof "-new"], owner[48];
    snprintf(draft, sizeof draft, "%s-new", database->path);
    int file = -1;
    if (state_folder_open_file(draft, O_CREAT | O_TRUNC, &file, &database->error))
        return;
    snprintf(owner, sizeof owner, "PRAGMA application_id = %d;", APPLICATION_ID);
    connect_to(database, draft);
    database_run_script(
        database,
        "PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY; PRAGMA auto_vacuum = INCREMENTAL;");
    database_run_script(database, owner);
    database_run_script(database, "PRAGMA journal_mode = WAL;");
    disconnect(database);
    if (!database->error.code && fsync(file))
        database_fail_on(database, "sync", database->path);
    if (!database->error.code && rename(draft, database->path))
        database_fail_on(database, "create", database->path);
    if (database->error.code)
        unlink(draft);
    close(file);
}

static void create_if_missing(struct database *database, const char *folder) {
    if (!is_missing(database->path))
        return;
    const char *remains = find_remains(folder);
    if (remains)
        database_refuse(database,
                        "%s is missing, though %s is there; stop the daemon, and restore a backup, or empty "
                        "the folder to start afresh",
                        database->path, remains);
    else
        create(database);
}

/* Opening */

/* SQLite's own locks belong to the process, which loses them when any of its code closes the file. This lock
 * belongs to the descriptor, and it conflicts with those that SQLite takes in other programs. */
static void lock_file(struct database *database) {
    if (database->error.code || state_folder_open_file(database->path, 0, &database->file, &database->error))
        return;
    database->has_file = true;
    if (fcntl(database->file, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET}) == 0) {
        if (fstat(database->file, &database->file_status))
            database_fail_on(database, "open", database->path);
    } else if (errno == EAGAIN || errno == EACCES) {
        fault_format(&database->error, ISO_E_FAILED, "another program has %s open; end that program",
                     database->path);
    } else {
        database_fail_on(database, "lock", database->path);
    }
}

/* A backup is older than the manifest that it may have been put beside. */
static void adopt_backup(struct database *database) {
    if (!database->error.code && !manifest_forget_position(&database->manifest))
        database_fail_on(database, "write the manifest of", database->path);
    database_run_script(database, "PRAGMA journal_mode = MEMORY; PRAGMA journal_mode = WAL;");
    database_number(database, "PRAGMA user_version"); /* a read opens the log */
}

/* The daemon that made a backup went on giving out ids, and so has any earlier restore of it. So the ids skip
 * ahead: by a billion, and to a number that grows with the clock. */
static void skip_job_ids(struct database *database) {
    enum { IDS_PER_SECOND = 10000, LEAST_SKIP = 1000000000 };
    uint64_t by_clock = MIN(clock_read(CLOCK_REALTIME) / SECOND * IDS_PER_SECOND, UINT64_C(1) << 48);
    struct fault fault;
    database_begin(database);
    database_run(database,
                 "REPLACE INTO counters SELECT 'last_job_id', max(?, ? + coalesce(max(id), 0)) FROM (SELECT "
                 "last_id AS id FROM queues UNION ALL SELECT value FROM counters WHERE name = 'last_job_id')",
                 sql_integer(by_clock), sql_integer(LEAST_SKIP));
    if (database_commit(database, &fault))
        database_fail(database, &fault);
}

static void migrate(struct database *database, uint64_t version) {
    char finish[48];
    snprintf(finish, sizeof finish, "PRAGMA user_version = %d;", FORMAT_VERSION);
    database_begin(database);
    for (; version < FORMAT_VERSION; version++)
        database_run_script(database, schema_migrations[version]);
    database_run_script(database, finish);
    struct fault fault;
    if (database_commit(database, &fault))
        database_fail(database, &fault);
}

/* Nothing is written before the files have passed their checks. */
static void check_and_connect(struct database *database, const char *folder) {
    struct file_facts facts = check_files(database);
    connect_to(database, database->path);
    uint64_t version = check_contents(database, facts, manifest_read_position(folder));
    if (database->error.code || manifest_open(&database->manifest, folder, &database->error))
        return;
    if (facts.is_backup)
        adopt_backup(database);
    if (!database->error.code && stat(database->log_path, &database->log_status))
        database_fail_on(database, "open", database->log_path);
    if (database->error.code)
        return;
    database_prepare_for_writes(database);
    /* This comes first, since the file no longer looks like a backup when a failed migration is repeated. */
    if (facts.is_backup && version)
        skip_job_ids(database);
    if (version < FORMAT_VERSION && !database->error.code)
        migrate(database, version);
    database_record_names(database);
    purge_load(database);
}

int database_open(struct database *database, const char *folder, int folder_lock, struct fault *fault) {
    *database = (struct database){.folder = folder_lock};
    snprintf(database->path, sizeof database->path, "%s/" DATABASE_FILE, folder);
    snprintf(database->log_path, sizeof database->log_path, "%s/" LOG_FILE, folder);
    create_if_missing(database, folder);
    lock_file(database);
    if (!database->error.code)
        check_and_connect(database, folder);
    int error = database_take_error(database, fault);
    if (error)
        database_abandon(database);
    return error;
}

/* Closing */

static void close_files(struct database *database) {
    manifest_close(&database->manifest);
    if (database->has_file)
        close(database->file);
    database->has_file = false;
}

void database_abandon(struct database *database) {
    struct stat log;
    bool may_have_made_log = database->sqlite && !database->had_log;
    disconnect(database);
    if (may_have_made_log && fstatat(database->folder, LOG_FILE, &log, 0) == 0 && log.st_size == 0)
        unlinkat(database->folder, LOG_FILE, 0);
    close_files(database);
}

/* Without a log the database is one file, which may be replaced by an older copy of itself. So the manifest
 * forgets its position. */
void database_close(struct database *database) {
    if (!database->sqlite)
        return;
    if (!database_checkpoint(database, SQLITE_CHECKPOINT_PASSIVE)) {
        database_abandon(database);
        return;
    }
    disconnect(database);
    unlinkat(database->folder, LOG_FILE, 0);
    manifest_write_position(&database->manifest, (struct log_position){0});
    close_files(database);
}
