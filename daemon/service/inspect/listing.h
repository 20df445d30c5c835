/* Listings, such as `ports` and `isolates`. A request gets one page. A page examines a bounded number of
 * rows, whatever the filter matches, so it holds the registry and its thread only briefly. The daemon keeps
 * no state between pages, so a viewer may stop at any page. */
#pragma once

#include "daemon/service/service.h"
#include "proto/query.h"

#define LISTING_PARAMS (PARAM(cursor) | PARAM(filter) | PARAM(sort) | PARAM(limit) | PARAM(response))

enum { ROW_MAX_KEYS = 16 };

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
    struct port *port;               /* this and `name` are for next_item */
    const struct name *name;
};

/* A position in a row's list. A zeroed position is before the first item. */
struct item_position {
    struct list *link;
    bool is_in_second_list;
};

enum listing_result { LISTING_ROW, LISTING_SKIP, LISTING_END };

/* A kind of listing. Its functions run with the registry held, and a row is valid until that is released. */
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

int listing_write_page(struct invocation *invocation, const struct listing_ops *listing);
