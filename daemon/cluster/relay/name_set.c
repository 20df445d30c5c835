#include "daemon/cluster/relay/name_set.h"

#include <stdlib.h>

struct set_name *name_set_find(struct broker *broker, struct table *set, const char *text, size_t size) {
    table_for_each_match (name, set, name_hash(&broker->names, text, size), struct set_name, entry)
        if (name->size == size && memcmp(name->text, text, size) == 0)
            return name;
    return NULL;
}

struct set_name *name_set_add(struct broker *broker, struct table *set, const char *text, size_t size) {
    struct set_name *name = name_set_find(broker, set, text, size);
    if (name || !(name = calloc(1, sizeof *name + size + 1)))
        return name;
    name->size = (uint8_t)size;
    memcpy(name->text, text, size);
    account_charge(&broker->account, sizeof *name + size);
    table_add(set, &name->entry, name_hash(&broker->names, text, size));
    return name;
}

void name_set_remove(struct broker *broker, struct table *set, struct set_name *name) {
    table_remove(set, &name->entry);
    account_refund(&broker->account, sizeof *name + name->size);
    free(name);
}

void name_set_clear(struct broker *broker, struct table *set) {
    while (set->count)
        name_set_remove(broker, set, container_of(table_seek(set, 0), struct set_name, entry));
}
