/* The rows of a listing, put together from its pages, and shown as aligned columns or as a JSON array.
 * There may be a million, so the keys, which are the same in each, are kept once. */
#pragma once

#include "client/cli/base/cli.h"

enum { TABLE_MAX_COLUMNS = 24 };

struct listing_table {
    /* The caller's. */
    struct token columns[TABLE_MAX_COLUMNS]; /* keys */
    size_t column_count;
    const char *optional_column;    /* comes last, unless every cell is empty; or NULL */
    const char *sort_key, *tie_key; /* where the latter is nil, `name` stands in */
    bool descending;
    size_t limit;

    struct buffer keys;   /* as msgpack */
    struct buffer values; /* each row's as msgpack, and then the texts that it is sorted by */
    struct buffer rows;   /* of struct table_row */
    bool is_pruned;       /* the first `limit` rows are in order, and no row after those can be shown */
};

/* Does nothing if it has that column. */
void table_add_column(struct listing_table *table, const char *key, size_t size);

/* Adds a row. */
int table_add_row(struct cli *cli, void *context, struct reader map);

/* Obeys --json. */
int table_print(struct cli *cli, struct listing_table *table);

void table_deinit(struct listing_table *table);
