/* Listings, such as `ports` and `isolates`. A request gets one page. A page examines a bounded number of
 * rows, whatever the filter matches, so it holds the registry and its thread only briefly. The daemon keeps
 * no state between pages, so a viewer may stop at any page. */
#pragma once

#include "daemon/service/service.h"
#include "proto/query.h"

#define LISTING_PARAMS (PARAM(cursor) | PARAM(filter) | PARAM(sort) | PARAM(limit) | PARAM(response))

enum { ROW_MAX_KEYS = 17, PAGE_STEPS = 256 };

struct listing_iterator {
    const struct service *service;
    struct actor *viewer; /* who asks for the page */
    const void *context;  /* from the listing_ops */
    bool is_administrator;
    uint64_t cursor;
    size_t steps; /* how many objects it has examined, whether or not they are shown */
};

struct listing_row {
    struct cell cells[ROW_MAX_KEYS]; /* indexed by key; the cell of a list is nil */
    struct port *port;               /* this and the rest are for next_item */
    const struct name *name;
    const struct text_list *texts;
};

/* A position in a row's list. A zeroed position is before the first item. */
struct item_position {
    struct list *link;
    bool is_in_second_list;
    size_t index; /* for a list that is an array */
};

enum listing_result { LISTING_ROW, LISTING_SKIP, LISTING_END };

/* A kind of listing. The texts of its rows must stay valid until the page is written. */
struct listing_ops {
    const struct key *keys; /* the first key breaks ties in every sort order */
    /* Examines one object, and moves the cursor past it. LISTING_SKIP means that the object has no row. */
    enum listing_result (*step)(struct listing_iterator *iterator, struct listing_row *row);
    /* If one key is a list: gives the list's next item, or returns false at its end. */
    bool (*next_item)(struct listing_iterator *iterator, const struct listing_row *row,
                      struct item_position *position, struct cell *item);
    const void *context; /* optional */
};

extern const struct listing_ops port_listing, name_listing, isolate_listing, client_listing;

/* For a `step` function: gives the table's next entry, or NULL, and moves the cursor past it. */
struct table_entry *listing_next_in_table(struct table *table, uint64_t *cursor);

void listing_write_cell(struct buffer *out, struct cell cell, enum key_type type);

/* Gives one page as the method's value. The listing's functions run with the registry held. */
int listing_write_page(struct invocation *invocation, const struct listing_ops *listing);

/* The rest does the same in steps, for a listing whose rows another thread reads. */

struct listing_page;
extern const size_t listing_page_size;

/* Checks and copies the params. The page ends at about `room` bytes, if not sooner. `listing` must outlive
 * it. */
int listing_page_new(struct invocation *invocation, const struct listing_ops *listing, uint64_t room,
                     struct listing_page **out);

/* Calls the listing's `step` at most PAGE_STEPS times, and appends the page to `out`. It takes no lock. */
int listing_page_write(struct listing_page *page, struct buffer *out, struct fault *fault);

void listing_page_free(struct listing_page *page); /* accepts NULL */
