#include "daemon/cluster/name_set.h"

#include "daemon/base/siphash.h"

#include <stdlib.h>

static struct listed_name *find(struct broker *broker, struct table *set, const char *text, size_t size) {
    uint64_t hash = siphash(broker->names.key, text, size);
    for (struct table_entry *entry = table_find(set, hash); entry && entry->hash == hash; entry = entry->next)
        if (listed_name_of(entry)->size == size && memcmp(listed_name_of(entry)->text, text, size) == 0)
            return listed_name_of(entry);
    return NULL;
}

static void drop(struct broker *broker, struct table *set, struct listed_name *name) {
    table_remove(set, &name->entry);
    account_refund(&broker->account, sizeof *name + name->size);
    free(name);
}

bool name_set_has(struct broker *broker, struct table *set, const char *text, size_t size) {
    return find(broker, set, text, size);
}

bool name_set_put(struct broker *broker, struct table *set, const char *text, size_t size, bool is_in) {
    struct listed_name *name = find(broker, set, text, size);
    if (name && !is_in)
        drop(broker, set, name);
    if (name || !is_in)
        return true;
    if (!(name = malloc(sizeof *name + size)))
        return false;
    name->size = (uint8_t)size;
    memcpy(name->text, text, size);
    account_charge(&broker->account, sizeof *name + size);
    table_add(set, &name->entry, siphash(broker->names.key, text, size));
    return true;
}

void name_set_clear(struct broker *broker, struct table *set) {
    while (set->count)
        drop(broker, set, listed_name_of(table_seek(set, 0)));
}
