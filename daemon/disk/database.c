#include "daemon/base/siphash.h"
#include "daemon/disk/database_file.h"
#include "daemon/disk/state_folder.h"
#include "proto/list.h"

#include <assert.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Errors */

void database_refuse(struct database *database, const char *format, ...) {
    char text[sizeof database->damage.text];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (!database->damage.code)
        fault_format(&database->damage, ISO_E_FAILED, "%s", text);
    database_fail(database, &database->damage);
}

void database_fail_on(struct database *database, const char *verb, const char *path) {
    if (database->error.code)
        return;
    database->is_disk_full = errno == ENOSPC || errno == EDQUOT;
    state_folder_explain(verb, path, &database->error);
}

static const char *verb_of(int result) {
    switch (result) {
    case SQLITE_IOERR_FSYNC:
        return "sync";
    case SQLITE_IOERR_READ:
    case SQLITE_IOERR_CORRUPTFS:
        return "read";
    default:
        return (result & 0xff) == SQLITE_CANTOPEN ? "open" : "write";
    }
}

/* This reads errno, since sqlite3_system_errno is not set when a commit or a checkpoint fails. */
static void explain(struct database *database, int result) {
    int kind = result & 0xff;
    if (kind == SQLITE_FULL)
        errno = ENOSPC;
    if (kind == SQLITE_NOMEM || result == SQLITE_IOERR_NOMEM)
        (void)fault_no_memory(&database->error);
    else if (kind == SQLITE_CORRUPT || kind == SQLITE_NOTADB)
        database_set_damaged(database, "SQLite finds it malformed");
    else if (kind == SQLITE_FULL || kind == SQLITE_IOERR || kind == SQLITE_CANTOPEN)
        database_fail_on(database, verb_of(result), database->path);
    else
        fault_format(&database->error, ISO_E_FAILED, "cannot use %s: %s", database->path,
                     kind == SQLITE_ERROR ? sqlite3_errmsg(database->sqlite) : sqlite3_errstr(result));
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

void database_free_statements(struct database *database) {
    table_clear(&database->statements, free_statement);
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

uint64_t database_number(struct database *database, const char *sql) {
    scoped_rows rows = database_query_with(database, sql, &SQL_NULL, 1);
    return database_next_row(database, rows) ? column_number(rows, 0) : 0;
}

bool database_check_structure(struct database *database) {
    bool is_sound = database_number(database, "SELECT quick_check = 'ok' FROM pragma_quick_check(1)");
    if (!is_sound)
        database_check(database, SQLITE_CORRUPT);
    return is_sound;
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

/* This is part of the stored format. It has 31 bits, which SQLite stores in four bytes. */
uint64_t database_checksum(uint64_t seed, const void *bytes, size_t size) {
    return siphash((const uint64_t[]){seed, 0}, bytes, size) & INT32_MAX;
}

uint64_t database_row_checksum(const struct sql_value *values, size_t count) {
    uint64_t sum = 0;
    for (const struct sql_value *value = values; value < values + count; value++)
        sum = siphash((const uint64_t[]){sum, value->number}, value->bytes ? value->bytes : "",
                      value->bytes ? (size_t)value->number : 0);
    return sum & INT32_MAX;
}
