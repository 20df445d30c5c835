/* The rows of a listing, put together from its pages, and shown as aligned columns or as a JSON array.
 * There may be a million, so the keys, which are the same in each, are kept once. */
#pragma once

#include "client/cli/session.h"
#include "proto/reader.h"

enum { TABLE_MAX_COLUMNS = 24 };

struct table {
    /* The caller's. */
    struct token columns[TABLE_MAX_COLUMNS]; /* keys */
    size_t column_count;
    const char *column_if_any;      /* comes last, unless every cell is empty; or NULL */
    const char *sort_key, *tie_key; /* where the latter is nil, `name` stands in */
    bool descending;
    size_t limit;

    struct buffer keys;   /* as msgpack */
    struct buffer values; /* each row's as msgpack, and then the texts that it is sorted by */
    struct buffer rows;   /* of struct table_row */
    bool is_pruned;       /* the first `limit` rows are in order, and no row after those can be shown */
};

/* Does nothing if it has that column. */
void table_add_column(struct table *table, const char *key, size_t size);

/* Adds a row. */
int table_add(struct session *session, struct table *table, struct reader map);

/* Obeys --json. */
int table_print(struct session *session, struct table *table);

void table_deinit(struct table *table);

/* How many terminal columns the UTF-8 takes, up to `most`; `*size` shrinks to the bytes that fit. */
size_t table_fit(const void *text, size_t *size, size_t most);

/* Before the above: the output is UTF-8, whatever the user's locale is. */
void table_use_utf8(void);
