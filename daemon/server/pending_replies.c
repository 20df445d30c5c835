#include "daemon/server/pending_replies.h"

#include "daemon/delivery/call.h"

#include <stdlib.h>

enum { SWEEP_SLACK = 256 };

struct owed_call {
    struct table_entry entry;
    struct request *call;
};

static struct request *remove_entry(struct owed *owed, struct table_entry *entry) {
    struct owed_call *node = container_of(entry, struct owed_call, entry);
    struct request *call = node->call;
    table_remove(&owed->table, entry);
    free(node);
    return call;
}

/* A client that never answers would otherwise hold every call that ever timed out on it. */
static void sweep(struct owed *owed, struct actor *client) {
    for (struct table_entry *entry = table_seek(&owed->table, 0), *next; entry; entry = next) {
        next = table_next(&owed->table, entry);
        if (request_has_ended(container_of(entry, struct owed_call, entry)->call))
            call_reply(client, remove_entry(owed, entry), VALUE_NIL);
    }
    owed->count_after_sweep = owed->table.count;
}

uint64_t owed_add(struct owed *owed, struct actor *client, struct message *message) {
    if (owed->table.count > 2 * owed->count_after_sweep + SWEEP_SLACK)
        sweep(owed, client);
    struct owed_call *node = malloc(sizeof *node);
    if (!node)
        return 0;
    node->call = call_detach(message);
    table_add(&owed->table, &node->entry, hash_id(++owed->last_id));
    return owed->last_id;
}

struct request *owed_take(struct owed *owed, uint64_t id) {
    struct table_entry *entry = table_find(&owed->table, hash_id(id));
    return entry ? remove_entry(owed, entry) : NULL;
}

void owed_deinit(struct owed *owed) {
    uint64_t hash = 0;
    for (struct table_entry *entry; (entry = table_seek(&owed->table, hash));) {
        hash = entry->hash;
        remove_entry(owed, entry);
    }
}
