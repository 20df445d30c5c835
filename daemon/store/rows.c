#include "daemon/store/rows.h"

#include "daemon/store/store.h"
#include "proto/validate.h"

static struct sql_value sql_name(const char *store) {
    return sql_text(store, strlen(store));
}

/* This is part of the stored format. It covers the store's name and the key too. */
static uint64_t checksum(const char *store, struct store_key key, struct value value) {
    uint64_t place = database_checksum(database_checksum(0, store, strlen(store)), key.bytes, key.size);
    return database_checksum(place, value.data, value.size);
}

bool rows_read_totals(struct database *database, const char *store, struct store_totals *totals) {
    scoped_rows rows =
        database_query(database, "SELECT keys, bytes FROM stores WHERE name = ?", sql_name(store));
    if (!database_next_row(database, rows))
        return false;
    *totals = (struct store_totals){column_number(rows, 0), column_number(rows, 1)};
    return true;
}

void rows_write_totals(struct database *database, const char *store, struct store_totals totals) {
    database_run(database, "REPLACE INTO stores (name, keys, bytes) VALUES (?, ?, ?)", sql_name(store),
                 sql_integer(totals.count), sql_integer(totals.bytes));
}

void rows_write_record(struct database *database, const char *store, const struct record *record) {
    struct store_key key = record_key(record);
    struct value value = record_value(record);
    if (!value.size)
        database_run(database, "DELETE FROM store_values WHERE store = ? AND key = ?", sql_name(store),
                     sql_blob(key.bytes, key.size));
    else
        database_run(database,
                     "INSERT INTO store_values (store, key, checksum, value) VALUES (?1, ?2, ?3, ?4) "
                     "ON CONFLICT (store, key) DO UPDATE SET checksum = ?3, value = ?4",
                     sql_name(store), sql_blob(key.bytes, key.size), sql_integer(checksum(store, key, value)),
                     sql_blob(value.data, value.size));
}

bool rows_delete_store(struct database *database, const char *store) {
    uint64_t count = database_run(database, "DELETE FROM store_values WHERE store = ?", sql_name(store));
    return database_run(database, "DELETE FROM stores WHERE name = ?", sql_name(store)) || count;
}

sqlite3_stmt *rows_query_values(struct database *database, const char *store, const struct store_key *after) {
    if (!after)
        return database_query(database,
                              "SELECT key, checksum, value FROM store_values WHERE store = ? ORDER BY key",
                              sql_name(store));
    return database_query(
        database, "SELECT key, checksum, value FROM store_values WHERE store = ? AND key > ? ORDER BY key",
        sql_name(store), sql_blob(after->bytes, after->size));
}

bool rows_next_value(struct database *database, sqlite3_stmt *rows, const char *store,
                     struct stored_value *out) {
    if (!database_next_row(database, rows))
        return false;
    struct column_bytes key = column_bytes(database, rows, 0), value = column_bytes(database, rows, 2);
    bool is_key_valid = key.bytes && key.size <= STORE_KEY_LIMIT;
    out->key = is_key_valid ? (struct store_key){key.bytes, key.size} : (struct store_key){"", 0};
    out->value = value_of(value.bytes, value.size);
    struct fault fault;
    out->is_damaged = !is_key_valid || !value.size ||
                      column_number(rows, 1) != checksum(store, out->key, out->value) ||
                      validate_message(value.bytes, value.size, &fault);
    return true;
}

sqlite3_stmt *rows_query_stores(struct database *database, struct store_key after) {
    return database_query(database, "SELECT name, keys, bytes FROM stores WHERE name > ? ORDER BY name",
                          sql_text(after.bytes, after.size));
}
