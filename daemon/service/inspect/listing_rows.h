/* The rows of the four listings, as one viewer may see them. Filters and orders read only these cells, so
 * they can tell nothing that the rows do not. Everything here needs the registry, and is good while it is
 * held. */
#pragma once

#include "daemon/service/service.h"
#include "proto/query.h"

enum { ROW_MOST_KEYS = 16 };

/* A viewer's way through a listing. */
struct walk {
    const struct service *service;
    struct actor *viewer;
    bool is_administrator;
    uint64_t cursor;
    size_t steps; /* how many things it has looked at, shown or not */
};

struct row {
    struct cell cells[ROW_MOST_KEYS]; /* by key; a list's is nil */
    struct port *port;                /* where its list is, if it has one */
    const struct name *name;
};

/* Zeroed, it is before a list's first item. */
struct item_place {
    struct list *link;
    bool is_in_second_list;
};

enum found { FOUND_ROW, FOUND_OTHER, FOUND_END };

struct listing {
    const struct key *keys; /* the first breaks ties in any order */
    /* Looks at one thing, and moves the cursor past it. */
    enum found (*step)(struct walk *walk, struct row *row);
    /* For the one key that is a list: moves to its next item. False at the end. */
    bool (*next_item)(struct walk *walk, const struct row *row, struct item_place *place, struct cell *item);
};

extern const struct listing port_listing, name_listing, isolate_listing, client_listing;
