/* How stores are kept in the database: all of their SQL, and their checksums. For the disk thread. */
#pragma once

#include "daemon/disk/database.h"
#include "daemon/store/record.h"

/* A store's row in the table `stores`. */
struct store_totals {
    uint64_t count, bytes; /* as in struct record_map */
};

/* Returns false if the database has no such store. */
bool rows_read_totals(struct database *database, const char *store, struct store_totals *totals);
void rows_write_totals(struct database *database, const char *store, struct store_totals totals);

/* Writes the record, or deletes its key if it has no value. */
void rows_write_record(struct database *database, const char *store, const struct record *record);

/* Returns false if the database has no such store. */
bool rows_delete_store(struct database *database, const char *store);

/* Begins a query for a store's values in the order of their keys, from after `after`, or from the first if
 * that is NULL. Keep the result in a `scoped_rows`. */
sqlite3_stmt *rows_query_values(struct database *database, const char *store, const struct store_key *after);

/* Its bytes are valid until the next row. */
struct stored_value {
    struct store_key key;
    struct value value;
    bool is_damaged; /* the value must not be used then */
};

/* Returns false after the last row, or after an error of the database. */
bool rows_next_value(struct database *database, sqlite3_stmt *rows, const char *store,
                     struct stored_value *out);

/* Begins a query for the stores whose names sort after `after`. Its columns are name, count and bytes. */
sqlite3_stmt *rows_query_stores(struct database *database, struct store_key after);
