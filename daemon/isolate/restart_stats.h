/* The counts of a configured isolate, summed over all its instances and their restarts. They last as long as
 * the supervisor, so that no count goes backwards. Everything here needs the registry. */
#pragma once

#include "daemon/isolate/isolate.h"

struct isolate_counts {
    uint64_t received, sent, cpu_time;
};

struct restart_stats {
    struct table_entry entry;
    struct isolate_counts ended; /* the sums over the instances that have ended */
    struct list running;         /* of struct tree, whose roots are the instances that have not */
    uint64_t restarts;
    char name[];
};

/* Finds or adds the counts for this name in `all`. Returns NULL if out of memory. */
struct restart_stats *restart_stats_get(struct broker *broker, struct table *all, const char *name);
void restart_stats_clear(struct table *all);

struct isolate_counts restart_stats_total(const struct restart_stats *stats);

/* These start and stop counting the root of a tree. `stats` may be NULL. */
void restart_stats_attach(struct tree *tree, struct restart_stats *stats);
void restart_stats_detach(struct tree *tree);
