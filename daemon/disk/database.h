/* Runs SQL on the daemon's SQLite database. Only one thread at a time may use it.
 *
 * An error is sticky: after the first, statements do nothing and give no rows. So a `write` function checks
 * nothing, and its batch fails as a whole. Code that reads checks once, with database_take_error. */
#pragma once

#include "proto/fault.h"

#include <sqlite3.h>
#include <stdbool.h>
#include <stdint.h>

struct database;

/* A parameter of a statement. Its bytes must stay valid while the statement runs. A zeroed one is NULL. */
struct sql_value {
    int type;        /* SQLITE_INTEGER, SQLITE_TEXT, SQLITE_BLOB or 0 */
    uint64_t number; /* the integer, or the number of bytes */
    const void *bytes;
};

#define SQL_NULL ((struct sql_value){0})

static inline struct sql_value sql_integer(uint64_t number) {
    return (struct sql_value){SQLITE_INTEGER, number, NULL};
}

static inline struct sql_value sql_text(const char *text, size_t size) {
    return (struct sql_value){SQLITE_TEXT, size, text};
}

static inline struct sql_value sql_blob(const void *bytes, size_t size) {
    return (struct sql_value){SQLITE_BLOB, size, bytes};
}

#define SQL_ARGUMENTS(...)                   \
    (const struct sql_value[]){__VA_ARGS__}, \
        sizeof((struct sql_value[]){__VA_ARGS__}) / sizeof(struct sql_value)

/* In these two, `sql` must be a string literal, since the prepared statement is cached by its address. They
 * take at least one parameter, which is SQL_NULL for a statement that has none. */

/* Runs a statement to its end, and returns how many rows it has changed. */
#define database_run(database, sql, ...) database_run_with(database, "" sql, SQL_ARGUMENTS(__VA_ARGS__))

/* Begins a query. Keep the result, which may be NULL, in a `scoped_rows`, and call database_next_row. */
#define database_query(database, sql, ...) database_query_with(database, "" sql, SQL_ARGUMENTS(__VA_ARGS__))

uint64_t database_run_with(struct database *database, const char *sql, const struct sql_value *values,
                           size_t count);
sqlite3_stmt *database_query_with(struct database *database, const char *sql, const struct sql_value *values,
                                  size_t count);

/* Returns false after the last row, or after an error. It must not be called again then. */
bool database_next_row(struct database *database, sqlite3_stmt *rows);

static inline void database_end_query(sqlite3_stmt **rows) {
    sqlite3_reset(*rows);
}

#define scoped_rows __attribute__((cleanup(database_end_query))) sqlite3_stmt *

static inline uint64_t column_number(sqlite3_stmt *rows, int column) {
    return (uint64_t)sqlite3_column_int64(rows, column);
}

/* The bytes of a text or a blob, which are valid until the next row. `bytes` is NULL for NULL. */
struct column_bytes {
    const void *bytes;
    size_t size;
};

struct column_bytes column_bytes(struct database *database, sqlite3_stmt *rows, int column);

/* Makes the present batch or read fail, unless it has failed already. */
void database_fail(struct database *database, const struct fault *fault);

/* Has SQLite check the structure of every page, and fails the database as damaged if that is wrong. This
 * reads the whole file, so it is only for a database that has given cause. Returns false after any error. */
bool database_check_structure(struct database *database);

/* Returns the first error since the last call, or 0, and clears it. */
int database_take_error(struct database *database, struct fault *fault);

/* Call this in a batch that adds or deletes a queue, or changes its capture, so that the manifest gets the
 * news (manifest.h). */
void database_note_queue_names(struct database *database);

/* The checksum of a stored value. `seed` says where the value belongs, so that a misplaced one fails too. */
uint64_t database_checksum(uint64_t seed, const void *bytes, size_t size);

/* The checksum of a row of integers and texts. */
uint64_t database_row_checksum(const struct sql_value *values, size_t count);
