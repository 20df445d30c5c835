/* Opens and closes the database. This is for the disk thread's own code.
 *
 * The state folder holds the database, SQLite's write-ahead *log*, and the manifest. A *checkpoint* copies
 * the log's pages, its *frames*, into the database file, and the next commit starts the log again. */
#pragma once

#include "daemon/base/table.h"
#include "daemon/disk/database.h"
#include "daemon/disk/manifest.h"
#include "daemon/disk/schema.h"

#include <limits.h>
#include <sys/stat.h>

/* A zeroed struct is a database that is not open. */
struct database {
    sqlite3 *sqlite;
    struct table statements; /* the prepared ones, by the address of their SQL */
    struct fault error;      /* the first error; its code is 0 if there has been none */
    struct fault damage;     /* why the files must be left as they are; its code may be 0 */

    bool has_file;
    int file;   /* the database file. It holds the lock that keeps other programs out */
    int folder; /* borrowed */
    struct manifest manifest;
    struct stat file_status, log_status; /* of the open files; the first is as of the last checkpoint */
    uint64_t page_size;
    bool had_log; /* before the database was opened */

    /* For transaction.c. */
    struct log_position position; /* of the last commit */
    uint64_t checkpointed_epoch;  /* the database file has every commit up to the end of this epoch */
    bool is_epoch_over;           /* the next commit may start the log again */
    bool is_location_synced, have_names_changed, is_disk_full;
    bool needs_checkpoint;           /* nothing is committed before a checkpoint has succeeded */
    uint64_t checkpoints;            /* how many have been tried */
    uint64_t failed_checkpoint;      /* the frames in the log when the last one failed, or 0 */
    uint64_t reserved_size;          /* the database file has disk blocks up to here */
    uint64_t short_of_space_until;   /* a time */
    uint64_t page_count, free_pages; /* as of the last commit */

    /* For vacuum.c and purge.c. */
    bool is_vacuum_stalled; /* a step has failed since the last commit */
    bool has_purges;
    uint8_t purged_numbers[MOST_QUEUES / CHAR_BIT + 1]; /* a bit for each queue number */

    /* For snapshot.c. */
    struct {
        uint64_t reader, checkpoints;
        uint64_t kept_until; /* checkpoints are put off until this time */
    } snapshot;

    char path[PATH_MAX], log_path[PATH_MAX];
};

/* Whether the folder holds a database, or the remains of one. It is also true if that cannot be told. */
bool database_exists(const char *folder);

/* Opens the database in `folder`, creates it if there is none, and migrates it if its format is older.
 * `folder_lock` is from state_folder_lock. After an error the database is closed. */
int database_open(struct database *database, const char *folder, int folder_lock, struct fault *fault);

/* Moves the log into the database file, if that is possible, and closes the database. */
void database_close(struct database *database);

/* Closes the database without a change to its files. Both of these do nothing if it is not open. */
void database_abandon(struct database *database);

/* The rest is in database.c. */

/* Runs any number of statements that have no parameters. */
void database_run_script(struct database *database, const char *sql);

/* The first column of the first row, or 0. `sql` must be a string literal without parameters. */
uint64_t database_number(struct database *database, const char *sql);

void database_free_statements(struct database *database);

/* Records SQLite's result code, unless it is a success. Returns false if the database has an error. */
bool database_check(struct database *database, int result);

/* Records that a system call has just failed to `verb` the path, unless there is an error already. */
void database_fail_on(struct database *database, const char *verb, const char *path);

/* Records an error that lasts until the daemon restarts. Nothing more is written to the files. */
void database_refuse(struct database *database, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#define database_set_damaged(database, cause)                                                                \
    database_refuse(database, "%s is damaged (%s); stop the daemon, and restore a backup", (database)->path, \
                    cause)
