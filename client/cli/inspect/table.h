/* Collects the rows of a listing, sorts them, and prints them as aligned columns or as a JSON array. There
 * may be a million rows, all with the same keys in the same order, so the keys are stored only once. */
#pragma once

#include "client/cli/base/cli.h"

enum { TABLE_MAX_COLUMNS = 24, TABLE_OPTIONAL_COLUMNS = 3 };

struct listing_table {
    /* The caller sets these. */
    struct token columns[TABLE_MAX_COLUMNS]; /* the keys to show */
    size_t column_count;
    const char *const *optional_columns; /* the last ones, each shown if any row has a value; or NULL */
    const char *sort_key, *tie_key;      /* a row whose tie_key is nil uses its `name` */
    bool descending;
    size_t limit;

    struct buffer keys;   /* as msgpack */
    struct buffer values; /* for each row, its msgpack values and then the strings it is sorted by */
    struct buffer rows;   /* of struct table_row */
    bool is_pruned;       /* rows[limit - 1] is a cut-off: no row that sorts after it is shown */
};

/* Adds a column, unless the table already has that column. */
void table_add_column(struct listing_table *table, const char *key, size_t size);

/* A row_visitor whose context is the table. */
int table_add_row(struct cli *cli, void *context, struct reader map);

/* Prints the table, as JSON if --json was given. */
int table_print(struct cli *cli, struct listing_table *table);

void table_deinit(struct listing_table *table);
