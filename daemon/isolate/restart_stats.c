#include "daemon/isolate/restart_stats.h"

#include "daemon/base/siphash.h"
#include "daemon/dispatch/hub.h"
#include "daemon/isolate/tree.h"

#include <stdlib.h>

struct life {
    struct table_entry entry;
    struct list link;
    struct career *career;
    struct isolate *isolate;
};

struct career *career_of(struct broker *broker, const char *name) {
    size_t size = strlen(name) + 1;
    uint64_t hash = siphash(broker->names.key, name, size);
    for (struct table_entry *entry = table_find(&broker->careers.by_name, hash); entry && entry->hash == hash;
         entry = entry->next)
        if (strcmp(container_of(entry, struct career, entry)->name, name) == 0)
            return container_of(entry, struct career, entry);
    struct career *career = calloc(1, sizeof *career + size);
    if (!career)
        return NULL;
    list_init(&career->lives);
    memcpy(career->name, name, size);
    table_add(&broker->careers.by_name, &career->entry, hash);
    return career;
}

static void add_counts(struct career_counts *counts, struct isolate *isolate) {
    counts->received += relaxed_load(&isolate->actor.received);
    counts->sent += relaxed_load(&isolate->actor.sent);
    counts->cpu_time += relaxed_load(&isolate->cpu_time);
}

struct career_counts career_total(const struct career *career) {
    struct career_counts counts = career->past;
    list_each (link, &career->lives)
        add_counts(&counts, container_of(link, struct life, link)->isolate);
    return counts;
}

void career_note_start(struct isolate *root) {
    struct broker *broker = root->actor.broker;
    const struct provider *provider = root->tree->provider;
    struct career *career = provider ? career_of(broker, provider->name) : NULL;
    struct life *life = career ? malloc(sizeof *life) : NULL;
    if (!life)
        return;
    *life = (struct life){.career = career, .isolate = root};
    list_append(&career->lives, &life->link);
    table_add(&broker->careers.lives, &life->entry, hash_id(root->actor.identity.id));
}

void career_note_end(struct isolate *root) {
    struct table *lives = &root->actor.broker->careers.lives;
    struct table_entry *entry = table_find(lives, hash_id(root->actor.identity.id));
    if (!entry)
        return;
    struct life *life = container_of(entry, struct life, entry);
    add_counts(&life->career->past, root);
    list_remove(&life->link);
    table_remove(lives, entry);
    free(life);
}

void careers_deinit(struct careers *careers) {
    for (struct table_entry *entry; (entry = table_seek(&careers->by_name, 0));) {
        table_remove(&careers->by_name, entry);
        free(container_of(entry, struct career, entry));
    }
}
