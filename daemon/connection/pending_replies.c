#include "daemon/connection/pending_replies.h"

#include "daemon/delivery/call.h"

#include <stdlib.h>

enum { SWEEP_SLACK = 256 };

struct pending_reply {
    struct table_entry entry;
    struct request *call;
    bool has_started;
};

static void free_node(struct table_entry *entry) {
    free(container_of(entry, struct pending_reply, entry));
}

static struct request *remove_entry(struct pending_replies *pending, struct table_entry *entry) {
    struct request *call = container_of(entry, struct pending_reply, entry)->call;
    table_remove(&pending->table, entry);
    free_node(entry);
    return call;
}

/* Drops the calls that have ended. A client that never replies would otherwise keep them all for ever. */
static void sweep(struct pending_replies *pending, struct actor *client) {
    for (struct table_entry *entry = table_seek(&pending->table, 0), *next; entry; entry = next) {
        next = table_next(&pending->table, entry);
        if (request_has_ended(container_of(entry, struct pending_reply, entry)->call))
            call_reply(client, remove_entry(pending, entry), VALUE_NIL);
    }
    pending->count_after_sweep = pending->table.count;
}

bool pending_replies_add(struct pending_replies *pending, struct actor *client, struct message *message,
                         uint64_t id) {
    if (pending->table.count > 2 * pending->count_after_sweep + SWEEP_SLACK)
        sweep(pending, client);
    struct pending_reply *node = malloc(sizeof *node);
    if (!node)
        return false;
    node->call = call_detach(message);
    node->has_started = false;
    node->call->callee_tag = id;
    table_add(&pending->table, &node->entry, hash_id(id));
    return true;
}

struct request *pending_replies_find(struct pending_replies *pending, uint64_t id) {
    struct pending_reply *node = table_get(&pending->table, hash_id(id), struct pending_reply, entry);
    return node ? node->call : NULL;
}

void pending_replies_mark_started(struct pending_replies *pending, uint64_t id) {
    struct pending_reply *node = table_get(&pending->table, hash_id(id), struct pending_reply, entry);
    if (node)
        node->has_started = true;
}

bool pending_replies_has_unstarted(struct pending_replies *pending, uint64_t id) {
    struct pending_reply *node = table_get(&pending->table, hash_id(id), struct pending_reply, entry);
    return node && !node->has_started;
}

struct request *pending_replies_take(struct pending_replies *pending, uint64_t id) {
    struct table_entry *entry = table_find(&pending->table, hash_id(id));
    return entry ? remove_entry(pending, entry) : NULL;
}

void pending_replies_deinit(struct pending_replies *pending) {
    table_clear(&pending->table, free_node);
}
