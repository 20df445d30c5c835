/* What has been counted for a configured isolate's name, over all its instances and all their lives. It lasts
 * as long as the daemon, so that no count goes backwards. Everything here needs the registry. */
#pragma once

#include "daemon/base/table.h"
#include "proto/list.h"

struct broker;
struct isolate;

struct career_counts {
    uint64_t received, sent, cpu_time;
};

struct career {
    struct table_entry entry;
    struct career_counts past; /* of those that have ended */
    struct list lives;
    uint64_t restarts;
    char name[];
};

struct careers {
    struct table by_name, lives;
};

/* Made if need be; NULL if out of memory. */
struct career *career_of(struct broker *broker, const char *name);

/* With those that live. */
struct career_counts career_total(const struct career *career);

/* For the root of a tree. Each does nothing unless it is a configured isolate, or its successor. */
void career_note_start(struct isolate *root);
void career_note_end(struct isolate *root);

/* When every isolate has ended. */
void careers_deinit(struct careers *careers);
