/* The listing of nodes. */
#include "daemon/service/cluster_ops.h"
#include "daemon/service/inspect/listing.h"
#include "daemon/service/methods/methods.h"

enum { NAME, STATE, SELF, ID, RTT_US, FIRST_COUNT, SERVER = FIRST_COUNT + NODE_COUNTS, NOTE };

static const struct key node_keys[] = {
    [NAME] = {"name", KEY_TEXT, false},
    [STATE] = {"state", KEY_TEXT, false},
    [SELF] = {"self", KEY_FLAG, false},
    [ID] = {"id", KEY_NUMBER, false},
    [RTT_US] = {"rtt_us", KEY_NUMBER, false},
    [FIRST_COUNT + NODE_SENT] = {"sent", KEY_NUMBER, false},
    [FIRST_COUNT + NODE_RECEIVED] = {"received", KEY_NUMBER, false},
    [FIRST_COUNT + NODE_SENT_BYTES] = {"sent_bytes", KEY_SIZE, false},
    [FIRST_COUNT + NODE_RECEIVED_BYTES] = {"received_bytes", KEY_SIZE, false},
    [FIRST_COUNT + NODE_LOST] = {"lost", KEY_NUMBER, false},
    [FIRST_COUNT + NODE_GAPS] = {"gaps", KEY_NUMBER, false},
    [FIRST_COUNT + NODE_PORTS] = {"ports", KEY_NUMBER, false},
    [FIRST_COUNT + NODE_UNCONFIRMED_BYTES] = {"unconfirmed_bytes", KEY_SIZE, false},
    [SERVER] = {"server", KEY_TEXT, false},
    [NOTE] = {"note", KEY_TEXT, false},
    {0},
};

/* A page is made under the registry, which comes after the bridge's lock. So it walks a copy. */
struct snapshot {
    struct service service;
    struct buffer figures;
};

static struct cell text_if_any(const char *text) {
    return *text ? cell_text(text) : (struct cell){0};
}

static enum found step_nodes(struct walk *walk, struct row *row) {
    const struct buffer *figures = &container_of(walk->service, struct snapshot, service)->figures;
    for (size_t at = 0; at < figures->size; at += sizeof(struct node_stats)) {
        const struct node_stats *node = (const void *)(figures->data + at);
        if (node->id < walk->cursor)
            continue;
        walk->cursor = node->id + 1;
        *row = (struct row){.cells = {[NAME] = cell_text(node->name),
                                      [STATE] = cell_text(node->state),
                                      [SELF] = cell_number(node->is_self),
                                      [ID] = cell_number(node->id),
                                      [SERVER] = text_if_any(node->server),
                                      [NOTE] = text_if_any(node->note)}};
        if (node->round_trip)
            row->cells[RTT_US] = cell_number(node->round_trip / 1000);
        for (enum node_count count = 0; count < NODE_COUNTS; count++)
            row->cells[FIRST_COUNT + count] = cell_number(node->counts[count]);
        return FOUND_ROW;
    }
    return FOUND_END;
}

static int list_nodes(struct invocation *invocation) {
    static const struct listing listing = {node_keys, step_nodes, NULL};
    struct snapshot snapshot = {.service = *invocation->service};
    struct invocation on_snapshot = *invocation;
    on_snapshot.service = &snapshot.service;
    if (snapshot.service.cluster)
        snapshot.service.cluster->describe(snapshot.service.cluster, &snapshot.figures);
    int error = snapshot.figures.failed ? fault_no_memory(invocation->fault)
                                        : listing_write_page(&on_snapshot, &listing);
    buffer_deinit(&snapshot.figures);
    return error;
}

const struct method cluster_methods[] = {
    {{"nodes", 0, LISTING_PARAMS}, list_nodes, NEED_INSPECT},
    {.invoke = NULL},
};
