/* Reads a page from retained_query_begin, for the runtimes and the bridge, which pass its rows on. */
#pragma once

#include "daemon/topic/retained_query.h"
#include "proto/reader.h"

/* These two point into the request's value. */

struct retained_page {
    struct reader rows;
    uint32_t rows_left;
    const char *next; /* the `after` of the next query, or NULL if this page is the last */
    size_t next_size;
    uint64_t cleared;
};

struct retained_row {
    const char *name;
    size_t name_size;
    uint64_t published_ms;
    struct value value;
    uint64_t serial; /* of its publish, if the query `is_for_node` */
};

/* The request must have ended without an error. */
struct retained_page retained_page_of(const struct request *request);

/* Returns false if no row is left. */
bool retained_page_take_row(struct retained_page *page, struct retained_row *out);
