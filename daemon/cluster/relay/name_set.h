/* A set of names and patterns, in a table. Clients and other nodes choose them, so the daemon's account pays.
 * Whichever lock guards the table guards its entries. */
#pragma once

#include "daemon/cluster/wire/codec.h"
#include "daemon/dispatch/hub.h"

struct set_name {
    struct table_entry entry;
    enum interest interest;
    struct member
        *unlisted; /* the subscription that the set's owner has made for it (daemon/topic/unlisted.h) */
    uint8_t size;
    char text[]; /* ends in a NUL */
};

struct set_name *name_set_find(struct broker *broker, struct table *set, const char *text, size_t size);

/* Finds the name, or adds it with no interest. Returns NULL if out of memory. */
struct set_name *name_set_add(struct broker *broker, struct table *set, const char *text, size_t size);

/* These leave the entries' subscriptions alone. */
void name_set_remove(struct broker *broker, struct table *set, struct set_name *name);
void name_set_clear(struct broker *broker, struct table *set);
