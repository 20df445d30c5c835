#include "daemon/saving/retained_rows.h"

#include "proto/validate.h"

enum { COLUMN_NAME, COLUMN_PUBLISHED, COLUMN_UID, COLUMN_HAS_QUOTA, COLUMN_CHECKSUM, COLUMN_VALUE };

enum { MOST_LOG_LINES = 10 };

static uint64_t checksum_of(const struct saved_value *saved) {
    return database_row_checksum(SQL_ARGUMENTS(
        sql_text(saved->name, saved->name_size), sql_integer(saved->published_ms), sql_integer(saved->uid),
        sql_integer(saved->has_quota), sql_blob(saved->value.data, saved->value.size)));
}

/* A new value for a name updates its row in place, which leaves the index alone. */
void retained_rows_write(struct database *database, const struct retained_change *change) {
    const struct message *message = change->message;
    struct sql_value name = sql_text(message_name(message), message->name_size);
    if (change->is_cleared) {
        database_run(database, "DELETE FROM retained_values WHERE name = ?", name);
        return;
    }
    struct saved_value saved = {message_name(message), message->name_size,  message_value(message),
                                message->published_ms, message->sender.uid, change->has_quota};
    assert(!saved.value.referenced_size);
    database_run(database,
                 "INSERT OR FAIL INTO retained_values VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT (name) DO "
                 "UPDATE SET published = ?2, uid = ?3, has_quota = ?4, checksum = ?5, value = ?6",
                 name, sql_integer(saved.published_ms), sql_integer(saved.uid), sql_integer(saved.has_quota),
                 sql_integer(checksum_of(&saved)), sql_blob(saved.value.data, saved.value.size));
}

static struct saved_value read_row(struct database *database, sqlite3_stmt *row) {
    struct column_bytes name = column_bytes(database, row, COLUMN_NAME);
    struct column_bytes value = column_bytes(database, row, COLUMN_VALUE);
    return (struct saved_value){.name = name.bytes ? name.bytes : "",
                                .name_size = name.size,
                                .value = value_of(value.bytes, value.size),
                                .published_ms = column_number(row, COLUMN_PUBLISHED),
                                .uid = (uint32_t)column_number(row, COLUMN_UID),
                                .has_quota = column_number(row, COLUMN_HAS_QUOTA)};
}

/* The checksum is no defence against a file that was made on purpose, so the row is validated too. */
static bool is_intact(const struct saved_value *saved, uint64_t checksum) {
    struct fault fault;
    return saved->value.size && checksum_of(saved) == checksum &&
           !name_check(saved->name, saved->name_size, &fault) &&
           !validate_message(saved->value.data, saved->value.size, &fault) &&
           !check_durable_value(saved->value, &fault);
}

static void log_damage(const struct saved_value *saved, const char *folder) {
    if (name_check(saved->name, saved->name_size, &(struct fault){0}))
        log_error("the name of a retained value is damaged in %s, so that value is left out", folder);
    else
        log_error("the retained value of \"%.*s\" is damaged in %s, so it is left out; publish it again",
                  (int)saved->name_size, saved->name, folder);
}

int retained_rows_load(struct database *database, struct exchange *exchange, const char *folder,
                       struct fault *fault) {
    scoped_rows rows = database_query(
        database, "SELECT name, published, uid, has_quota, checksum, value FROM retained_values", SQL_NULL);
    size_t damaged = 0;
    while (database_next_row(database, rows)) {
        struct saved_value saved = read_row(database, rows);
        if (database_take_error(database, fault))
            return fault->code;
        if (!is_intact(&saved, column_number(rows, COLUMN_CHECKSUM))) {
            if (++damaged <= MOST_LOG_LINES)
                log_damage(&saved, folder);
        } else if (!retained_restore(exchange, &saved)) {
            return fault_no_memory(fault);
        }
    }
    if (damaged > MOST_LOG_LINES)
        log_error("in all, %zu retained values are damaged in %s, and are left out", damaged, folder);
    return database_take_error(database, fault);
}
