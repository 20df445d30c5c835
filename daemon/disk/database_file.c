#include "daemon/disk/database_file.h"

#include "daemon/disk/schema.h"
#include "daemon/disk/state_folder.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* With an exclusive lock, SQLite keeps the index of its log in memory, and a commit takes no file lock.
 * Debian builds SQLite to overwrite what is deleted, which would write every job a second time. */
#define CONNECTION_SETTINGS                                                                    \
    "PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = FULL; PRAGMA secure_delete = OFF; " \
    "PRAGMA temp_store = MEMORY; PRAGMA journal_size_limit = 16777216;"

static void connect_to(struct database *database, const char *path) {
    database_check(database, sqlite3_open_v2(path, &database->sqlite,
                                             SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL));
    if (database->sqlite)
        sqlite3_extended_result_codes(database->sqlite, true);
    database_run_script(database, CONNECTION_SETTINGS);
}

/* The database gets its name only when it is whole. So a file of that name that is empty has been damaged. */
static int create(struct database *database, const char *folder, struct fault *fault) {
    char draft[sizeof database->path + sizeof ".new"], version[96];
    snprintf(draft, sizeof draft, "%s.new", database->path);
    int file = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (file < 0)
        return state_folder_explain("create", database->path, fault);
    close(file);
    snprintf(version, sizeof version, "PRAGMA application_id = %d; PRAGMA user_version = %d;", APPLICATION_ID,
             FORMAT_VERSION);
    connect_to(database, draft);
    database_run_script(database, "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = MEMORY; BEGIN;");
    database_run_script(database, version);
    database_run_script(database, schema_sql);
    database_run_script(database, "COMMIT;");
    database_close(database);
    int error = database_take_error(database, fault);
    if (!error && rename(draft, database->path))
        error = state_folder_explain("create", database->path, fault);
    if (error)
        unlink(draft);
    return error ? error : state_folder_sync(folder, fault);
}

static void check_format(struct database *database) {
    scoped_rows rows = database_query(
        database, "SELECT application_id, user_version FROM pragma_application_id, pragma_user_version",
        SQL_NULL);
    if (!database_next_row(database, rows))
        return;
    uint64_t version = column_number(rows, 1);
    if (column_number(rows, 0) != APPLICATION_ID || !version)
        fault_format(&database->error, ISO_E_FAILED,
                     "%s is damaged (it is empty, or not isoport's); stop the daemon, and restore a backup",
                     database->path);
    else if (version > FORMAT_VERSION)
        fault_format(&database->error, ISO_E_FAILED,
                     "%s has format %" PRIu64 ", which is newer than this daemon's %d; upgrade isoport",
                     database->path, version, FORMAT_VERSION);
    database->is_damaged = database->error.code;
}

int database_open(struct database *database, const char *folder, struct fault *fault) {
    *database = (struct database){0};
    snprintf(database->path, sizeof database->path, "%s/" DATABASE_FILE, folder);
    int error = access(database->path, F_OK) && errno == ENOENT ? create(database, folder, fault) : 0;
    if (error)
        return error;
    connect_to(database, database->path);
    check_format(database);
    database_run_script(database, "PRAGMA journal_mode = WAL;");
    if ((error = database_take_error(database, fault)))
        database_close(database);
    return error;
}
