#include "daemon/service/config/after.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_NAMES_OF_CYCLE = 6 };

/* An entry's `start_rank` is one of these until the search has finished with the entry. */
#define NOT_VISITED SIZE_MAX
#define ON_PATH (SIZE_MAX - 1)

/* One entry on the path of a depth-first search. The search does not recurse, since a chain can be long. */
struct visit {
    struct config_entry *entry;
    size_t next; /* in the entry's `after` */
};

static void fail(struct config_loader *loader, const struct config_entry *entry, const char *cause) {
    loader->error = fault_set(
        loader->fault, ISO_E_INVALID, "%s, line %" PRIu64 ", column %" PRIu64 ": %s.%.80s.after: %s",
        entry->origin, entry->after_line, entry->after_column, config_entry_key(entry), entry->name, cause);
}

static void fail_unknown(struct config_loader *loader, const struct config_entry *entry, const char *name) {
    char cause[256];
    snprintf(cause, sizeof cause,
             "no isolate is configured under the name \"%.80s\", and no program; list keys of \"isolates\" "
             "or \"programs\", and not the names "
             "that they provide",
             name);
    fail(loader, entry, cause);
}

/* The `after` of `last` names `first`, which is on the path that leads to `last`. */
static void fail_cycle(struct config_loader *loader, const struct visit *last,
                       const struct config_entry *first) {
    const struct visit *begin = last;
    while (begin->entry != first)
        begin--;
    char cause[512];
    int size = snprintf(cause, sizeof cause, "this makes a cycle, so nothing in it could start: %.40s",
                        last->entry->name);
    const struct visit *visit = begin;
    for (; visit <= last && visit < begin + MAX_NAMES_OF_CYCLE; visit++)
        size += snprintf(cause + size, sizeof cause - (size_t)size, " after %.40s", visit->entry->name);
    snprintf(cause + size, sizeof cause - (size_t)size, "%s; remove one of these names",
             visit <= last ? " and so on" : "");
    fail(loader, last->entry, cause);
}

/* Appends `path[0].entry` to the start order, behind all that it comes after. */
static void rank_from(struct config_loader *loader, struct visit *path, size_t *ranked) {
    struct config *config = loader->config;
    path[0].entry->start_rank = ON_PATH;
    for (size_t depth = 1; depth && !loader->error;) {
        struct visit *visit = &path[depth - 1];
        if (visit->next == visit->entry->after.count) {
            config->start_order[visit->entry->start_rank = (*ranked)++] = visit->entry;
            depth--;
            continue;
        }
        const char *name = visit->entry->after.items[visit->next++];
        struct config_entry *earlier = config_find_entry(config, name);
        if (!earlier) {
            fail_unknown(loader, visit->entry, name);
        } else if (earlier->start_rank == ON_PATH) {
            fail_cycle(loader, visit, earlier);
        } else if (earlier->start_rank == NOT_VISITED) {
            earlier->start_rank = ON_PATH;
            path[depth++] = (struct visit){earlier, 0};
        }
    }
}

static int compare_names(const void *left, const void *right) {
    return strcmp((*(struct config_entry *const *)left)->name, (*(struct config_entry *const *)right)->name);
}

void config_order_entries(struct config_loader *loader) {
    struct config *config = loader->config;
    size_t count = config->entry_count, ranked = 0;
    config->by_name = config_allocate(loader, (count + 1) * sizeof(struct config_entry *));
    config->start_order = config_allocate(loader, (count + 1) * sizeof(struct config_entry *));
    if (loader->error)
        return;
    struct visit *path = calloc(count + 1, sizeof *path);
    if (!path) {
        loader->error = fault_no_memory(loader->fault);
        return;
    }
    for (size_t index = 0; index < count; index++) {
        config->by_name[index] = &config->entries[index];
        config->entries[index].start_rank = NOT_VISITED;
    }
    qsort(config->by_name, count, sizeof(struct config_entry *), compare_names);
    for (size_t index = 0; index < count && !loader->error; index++) {
        path[0] = (struct visit){&config->entries[index], 0};
        if (path[0].entry->start_rank == NOT_VISITED)
            rank_from(loader, path, &ranked);
    }
    free(path);
}
