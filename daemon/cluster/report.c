#include "daemon/cluster/report.h"

#include "daemon/cluster/peer.h"

#include <stdio.h>

static void add(struct buffer *rows, struct node_stats *row, const char *name, const struct actor *actor,
                const struct traffic *traffic) {
    snprintf(row->name, sizeof row->name, "%s", name);
    row->id = actor->identity.id;
    row->counts[NODE_SENT] = traffic->sent;
    row->counts[NODE_RECEIVED] = traffic->received;
    row->counts[NODE_SENT_BYTES] = traffic->sent_bytes;
    row->counts[NODE_RECEIVED_BYTES] = traffic->received_bytes;
    row->counts[NODE_LOST] = traffic->lost;
    row->counts[NODE_GAPS] = traffic->gaps;
    buffer_append(rows, row, sizeof *row);
}

static const char twin_note[] = "duplicate: another daemon has this name";

static const char *note_of_self(const struct bridge *bridge) {
    if (bridge->twin_beats)
        return twin_note;
    for (enum permission permission = 0; !*bridge->trouble && permission < PERMISSION_COUNT; permission++)
        if (bridge->beats < bridge->denials[permission].until)
            return bridge->denials[permission].fault.text;
    return bridge->trouble;
}

static void add_self(struct buffer *rows, struct bridge *bridge) {
    struct node_stats row = {.is_self = true,
                             .state = bridge->self.stance == STANCE_ASIDE          ? "duplicate"
                                      : bridge->is_connected && bridge->round_trip ? "up"
                                      : *bridge->trouble                           ? "down"
                                                                                   : "joining",
                             .round_trip = bridge->is_connected ? bridge->round_trip : 0};
    snprintf(row.note, sizeof row.note, "%s", note_of_self(bridge));
    snprintf(row.server, sizeof row.server, "%s", bridge->is_connected ? bridge->server : "");
    add(rows, &row, bridge->self.from.node, bridge->gateway, &bridge->plain);
}

void report_nodes(struct cluster_ops *view, struct buffer *figures) {
    static const char *const states[] = {[PEER_JOINING] = "joining", [PEER_UP] = "up", [PEER_DOWN] = "down"};
    struct bridge *bridge = container_of(view, struct bridge, view);
    lock_scope(&bridge->lock);
    add_self(figures, bridge);
    list_each (link, &bridge->peers) {
        struct peer *peer = peer_of(link);
        struct node_stats row = {
            .state = states[peer->state],
            .round_trip = peer->round_trip,
            .counts = {[NODE_PORTS] = peer->port_route_count, [NODE_UNCONFIRMED_BYTES] = peer->kept_bytes}};
        snprintf(row.note, sizeof row.note, "%s", peer->twin_beats ? twin_note : "");
        add(figures, &row, peer->far.node, &peer->actor, &peer->traffic);
    }
}
