/* The method that lists the nodes of the cluster. */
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

static struct cell cell_text_or_nil(const char *text) {
    return *text ? cell_text(text) : (struct cell){0};
}

static enum listing_result step_nodes(struct listing_iterator *iterator, struct listing_row *row) {
    const struct buffer *stats = iterator->context;
    for (size_t at = 0; at < stats->size; at += sizeof(struct node_stats)) {
        const struct node_stats *node = (const void *)(stats->data + at);
        if (node->id < iterator->cursor)
            continue;
        iterator->cursor = node->id + 1;
        *row = (struct listing_row){.cells = {[NAME] = cell_text(node->name),
                                              [STATE] = cell_text(node->state),
                                              [SELF] = cell_number(node->is_self),
                                              [ID] = cell_number(node->id),
                                              [SERVER] = cell_text_or_nil(node->server),
                                              [NOTE] = cell_text_or_nil(node->note)}};
        if (node->round_trip)
            row->cells[RTT_US] = cell_number(node->round_trip / 1000);
        for (enum node_count count = 0; count < NODE_COUNTS; count++)
            row->cells[FIRST_COUNT + count] = cell_number(node->counts[count]);
        return LISTING_ROW;
    }
    return LISTING_END;
}

/* Lists a copy, since a page is made under the registry, where the cluster's lock cannot be taken. */
static int list_nodes(struct invocation *invocation) {
    struct cluster_ops *cluster = invocation->service->cluster;
    scoped_buffer stats = {0};
    if (cluster)
        cluster->describe(cluster, &stats);
    if (stats.failed)
        return fault_no_memory(invocation->fault);
    return listing_write_page(invocation, &(struct listing_ops){node_keys, step_nodes, NULL, &stats});
}

const struct method cluster_methods[] = {
    {{"nodes", 0, LISTING_PARAMS}, list_nodes, NEED_INSPECT},
    {.invoke = NULL},
};
