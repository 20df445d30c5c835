#include "daemon/isolate/restart_stats.h"

#include "daemon/isolate/tree.h"

#include <stdlib.h>

struct restart_stats *restart_stats_get(struct broker *broker, struct table *all, const char *name) {
    size_t size = strlen(name) + 1;
    uint64_t hash = name_hash(&broker->names, name, size);
    table_for_each_match (stats, all, hash, struct restart_stats, entry)
        if (strcmp(stats->name, name) == 0)
            return stats;
    struct restart_stats *stats = calloc(1, sizeof *stats + size);
    if (!stats)
        return NULL;
    list_init(&stats->running);
    memcpy(stats->name, name, size);
    table_add(all, &stats->entry, hash);
    return stats;
}

static void free_stats(struct table_entry *entry) {
    assert(list_is_empty(&container_of(entry, struct restart_stats, entry)->running));
    free(container_of(entry, struct restart_stats, entry));
}

void restart_stats_clear(struct table *all) {
    table_clear(all, free_stats);
}

static void add_counts(struct isolate_counts *counts, struct isolate *isolate) {
    counts->received += relaxed_load(&isolate->actor.received);
    counts->sent += relaxed_load(&isolate->actor.sent);
    counts->cpu_time += relaxed_load(&isolate->cpu_time);
}

struct isolate_counts restart_stats_total(const struct restart_stats *stats) {
    struct isolate_counts counts = stats->ended;
    list_for_each (tree, &stats->running, struct tree, stats_link)
        add_counts(&counts, tree->root);
    return counts;
}

void restart_stats_attach(struct tree *tree, struct restart_stats *stats) {
    if ((tree->stats = stats))
        list_append(&stats->running, &tree->stats_link);
}

void restart_stats_detach(struct tree *tree) {
    if (!tree->stats)
        return;
    add_counts(&tree->stats->ended, tree->root);
    list_remove(&tree->stats_link);
    tree->stats = NULL;
}
