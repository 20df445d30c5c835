/* A set of names that others choose, charged to the daemon's account. It is a table, and not locked. */
#pragma once

#include "daemon/actor/broker.h"

struct listed_name {
    struct table_entry entry;
    uint8_t size;
    char text[];
};

static inline struct listed_name *listed_name_of(struct table_entry *entry) {
    return container_of(entry, struct listed_name, entry);
}

bool name_set_has(struct broker *broker, struct table *set, const char *text, size_t size);

/* Adds or removes it. False if there is no memory. */
bool name_set_put(struct broker *broker, struct table *set, const char *text, size_t size, bool is_in);

void name_set_clear(struct broker *broker, struct table *set);
