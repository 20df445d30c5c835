#include "daemon/base/siphash.h"
#include "daemon/disk/database_file.h"
#include "proto/list.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Errors */

static void explain(struct database *database, int result) {
    struct fault *fault = &database->error;
    int kind = result & 0xff, system_error = database->sqlite ? sqlite3_system_errno(database->sqlite) : 0;
    bool has_system_error = (kind == SQLITE_IOERR || kind == SQLITE_CANTOPEN) && system_error;
    bool is_full =
        kind == SQLITE_FULL ||
        (has_system_error && (system_error == ENOSPC || system_error == EDQUOT || system_error == EFBIG));
    const char *cause = has_system_error ? strerror(system_error) : sqlite3_errstr(result);
    database->is_damaged |= kind == SQLITE_CORRUPT || kind == SQLITE_NOTADB;
    if (kind == SQLITE_NOMEM || result == SQLITE_IOERR_NOMEM)
        (void)fault_no_memory(fault);
    else if (is_full)
        fault_format(fault, ISO_E_LIMIT, "cannot write %s: the disk is full; free some space",
                     database->path);
    else if (database->is_damaged)
        fault_format(fault, ISO_E_FAILED, "%s is damaged (%s); stop the daemon, and restore a backup",
                     database->path, cause);
    else
        fault_format(fault, ISO_E_FAILED, "cannot %s %s: %s", result == SQLITE_IOERR_FSYNC ? "sync" : "use",
                     database->path, kind == SQLITE_ERROR ? sqlite3_errmsg(database->sqlite) : cause);
}

bool database_check(struct database *database, int result) {
    if (result != SQLITE_OK && result != SQLITE_ROW && result != SQLITE_DONE && !database->error.code)
        explain(database, result);
    return !database->error.code;
}

void database_fail(struct database *database, const struct fault *fault) {
    if (!database->error.code)
        database->error = *fault;
}

int database_take_error(struct database *database, struct fault *fault) {
    int error = database->error.code;
    if (error)
        *fault = database->error;
    database->error.code = 0;
    return error;
}

/* Statements */

struct cached_statement {
    struct table_entry entry;
    sqlite3_stmt *statement;
};

static sqlite3_stmt *find_or_prepare(struct database *database, const char *sql) {
    uint64_t hash = hash_id((uintptr_t)sql);
    struct cached_statement *cached = table_get(&database->statements, hash, struct cached_statement, entry);
    if (cached)
        return cached->statement;
    cached = malloc(sizeof *cached);
    int result = cached ? sqlite3_prepare_v3(database->sqlite, sql, -1, SQLITE_PREPARE_PERSISTENT,
                                             &cached->statement, NULL)
                        : SQLITE_NOMEM;
    if (result != SQLITE_OK) {
        database_check(database, result);
        free(cached);
        return NULL;
    }
    table_add(&database->statements, &cached->entry, hash);
    return cached->statement;
}

static void free_statement(struct table_entry *entry) {
    struct cached_statement *cached = container_of(entry, struct cached_statement, entry);
    sqlite3_finalize(cached->statement);
    free(cached);
}

void database_close(struct database *database) {
    table_clear(&database->statements, free_statement);
    sqlite3_close(database->sqlite);
    database->sqlite = NULL;
}

static int bind_value(sqlite3_stmt *statement, int index, const struct sql_value *value) {
    switch (value->type) {
    case SQLITE_INTEGER:
        return sqlite3_bind_int64(statement, index, (sqlite3_int64)value->number);
    case SQLITE_TEXT:
        return sqlite3_bind_text64(statement, index, value->bytes, value->number, SQLITE_STATIC, SQLITE_UTF8);
    case SQLITE_BLOB:
        return sqlite3_bind_blob64(statement, index, value->bytes, value->number, SQLITE_STATIC);
    default:
        return sqlite3_bind_null(statement, index);
    }
}

sqlite3_stmt *database_query_with(struct database *database, const char *sql, const struct sql_value *values,
                                  size_t count) {
    sqlite3_stmt *statement = database->error.code ? NULL : find_or_prepare(database, sql);
    if (!statement)
        return NULL;
    size_t wanted = (size_t)sqlite3_bind_parameter_count(statement);
    assert(count == (wanted ? wanted : 1) && !sqlite3_stmt_busy(statement));
    for (size_t index = 0; index < wanted && index < count; index++)
        database_check(database, bind_value(statement, (int)index + 1, &values[index]));
    return statement;
}

bool database_next_row(struct database *database, sqlite3_stmt *rows) {
    if (database->error.code)
        return false;
    int result = sqlite3_step(rows);
    return database_check(database, result) && result == SQLITE_ROW;
}

uint64_t database_run_with(struct database *database, const char *sql, const struct sql_value *values,
                           size_t count) {
    scoped_rows rows = database_query_with(database, sql, values, count);
    while (database_next_row(database, rows)) {
    }
    return database->error.code ? 0 : (uint64_t)sqlite3_changes(database->sqlite);
}

void database_run_script(struct database *database, const char *sql) {
    if (!database->error.code)
        database_check(database, sqlite3_exec(database->sqlite, sql, NULL, NULL, NULL));
}

struct column_bytes column_bytes(struct database *database, sqlite3_stmt *rows, int column) {
    if (sqlite3_column_type(rows, column) == SQLITE_NULL)
        return (struct column_bytes){0};
    const void *bytes = sqlite3_column_blob(rows, column);
    if (!bytes && sqlite3_errcode(database->sqlite) == SQLITE_NOMEM)
        database_check(database, SQLITE_NOMEM);
    return (struct column_bytes){bytes ? bytes : "", bytes ? (size_t)sqlite3_column_bytes(rows, column) : 0};
}

/* Transactions */

void database_begin(struct database *database) {
    database_run(database, "BEGIN", SQL_NULL);
}

int database_commit(struct database *database, struct fault *fault) {
    database_run(database, "COMMIT", SQL_NULL);
    int error = database_take_error(database, fault);
    /* After some errors SQLite has rolled back by itself. */
    if (error && !sqlite3_get_autocommit(database->sqlite))
        sqlite3_exec(database->sqlite, "ROLLBACK", NULL, NULL, NULL);
    return error;
}

/* This is part of the stored format. It has 31 bits, which SQLite stores in four bytes. */
uint64_t database_checksum(uint64_t seed, const void *bytes, size_t size) {
    return siphash((const uint64_t[]){seed, 0}, bytes, size) & INT32_MAX;
}
