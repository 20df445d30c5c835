#include "daemon/disk/content_check.h"

#include "daemon/disk/state_folder.h"

#include <inttypes.h>
#include <stdio.h>

#define READ_COUNTER(name) "SELECT value FROM counters WHERE name = '" name "'"

static uint64_t read_format(struct database *database) {
    uint64_t version = database_number(database, "PRAGMA user_version");
    if (version > FORMAT_VERSION)
        database_refuse(database,
                        "%s has format %" PRIu32 ", which is newer than this daemon's %d; upgrade isoport",
                        database->path, (uint32_t)version, FORMAT_VERSION);
    return version;
}

/* Reads the epoch of the database file alone, since SQLite ignores the log of an `immutable` file. Returns 0
 * if that fails, as it may after a checkpoint was cut short. */
static uint64_t read_epoch_without_log(const char *path) {
    char uri[sizeof "file:?immutable=1" + (size_t)3 * PATH_MAX], *end = stpcpy(uri, "file:");
    for (; *path; path++)
        end += snprintf(end, sizeof "%ff", "%%%02x", (uint8_t)*path);
    stpcpy(end, "?immutable=1");
    sqlite3 *sqlite = NULL;
    sqlite3_stmt *row = NULL;
    bool has_row = sqlite3_open_v2(uri, &sqlite, SQLITE_OPEN_READONLY | SQLITE_OPEN_URI, NULL) == SQLITE_OK &&
                   sqlite3_prepare_v2(sqlite, READ_COUNTER("epoch"), -1, &row, NULL) == SQLITE_OK &&
                   sqlite3_step(row) == SQLITE_ROW;
    uint64_t epoch = has_row ? column_number(row, 0) : 0;
    sqlite3_finalize(row);
    sqlite3_close(sqlite);
    return epoch;
}

/* SQLite applies any log to any database, and so would mix the pages of two copies. The first commit of each
 * log records `checkpointed_epoch`, the epoch that the database file had then. A checkpoint can have raised
 * the file's epoch since, but only up to the log's. */
static void check_log_belongs(struct database *database) {
    uint64_t in_file = read_epoch_without_log(database->path);
    uint64_t earliest = database_number(database, READ_COUNTER("checkpointed_epoch"));
    if (!database->error.code && in_file && (in_file < earliest || in_file > database->position.epoch))
        database_refuse(database,
                        "%s is not the database that " LOG_FILE " was written for; stop the daemon, and put "
                        "that database back, or move the log away",
                        database->path);
}

/* A log without frames is fine if the epoch is right, since the sqlite3 command empties the log too. */
static void check_position(struct database *database, struct log_position recorded) {
    struct log_position found = database->position;
    bool is_log_short = found.epoch == recorded.epoch && found.frames && found.frames < recorded.frames;
    if (!database->error.code && (found.epoch < recorded.epoch || is_log_short))
        database_refuse(
            database,
            "%s is damaged (its last commits are missing, since " LOG_FILE " has been deleted, "
            "truncated or changed); stop the daemon, and restore a backup, or delete " MANIFEST_FILE
            " to accept the loss",
            database->path);
}

static struct sql_value read_column(struct database *database, sqlite3_stmt *row, int column) {
    if (sqlite3_column_type(row, column) == SQLITE_INTEGER)
        return sql_integer(column_number(row, column));
    struct column_bytes text = column_bytes(database, row, column);
    return sql_text(text.bytes, text.size);
}

/* SQLite does not notice a changed value, and a wrong name or number would hide all of a queue's jobs. */
static void check_queues(struct database *database) {
    scoped_rows rows = database_query(database, "SELECT * FROM queues", SQL_NULL);
    while (database_next_row(database, rows)) {
        struct sql_value values[QUEUE_COLUMNS + 1];
        size_t count = 0;
        for (; count < QUEUE_COLUMNS; count++)
            values[count] = read_column(database, rows, (int)count);
        if (sqlite3_column_count(rows) > QUEUE_CAPTURE_COLUMN && /* format 1 has no such column */
            sqlite3_column_type(rows, QUEUE_CAPTURE_COLUMN) != SQLITE_NULL)
            values[count++] = read_column(database, rows, QUEUE_CAPTURE_COLUMN);
        if (!database->error.code &&
            database_row_checksum(values, count) != column_number(rows, QUEUE_COLUMNS))
            database_set_damaged(database, "a queue's record has a wrong checksum");
    }
}

uint64_t check_contents(struct database *database, struct file_facts facts, struct log_position recorded) {
    uint64_t version = read_format(database);
    uint64_t epoch = version ? database_number(database, READ_COUNTER("epoch")) : 0;
    database->position = (struct log_position){epoch, facts.frames};
    if (version && facts.frames)
        check_log_belongs(database);
    if (!facts.is_backup)
        check_position(database, recorded);
    if (version)
        check_queues(database);
    return version;
}
